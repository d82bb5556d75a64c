version: 1
base_url: "{{ env.AGENT_URL }}"
principals: [{ actor: alice }, { actor: bob }]
auth:
  login: { http: POST /login, form: { username: "{{ me.actor }}", password: "{{ env.PASSWORD }}" } }
stores:
  threads:
    scope: session
    open:
      socketio:
        url: /ws/socket.io/
        auth: { sessionId: "{{ me.actor }}-{{ request_id }}", clientType: webapp, userEnv: "{}" }
        emit: client_message
        send: { message: { id: "{{ request_id }}", createdAt: "{{ now }}", type: user_message, output: Hello } }
      until: { $.event: first_interaction }
      capture: { session: $.data.thread_id }
    write:
      socketio:
        url: /ws/socket.io/
        auth: { sessionId: "{{ me.actor }}-{{ request_id }}", clientType: webapp, userEnv: "{}", threadId: "{{ session }}" }
        emit: client_message
        send: { message: { id: "{{ session | split('-') | first }}-0000-4000-8000-{{ request_id | split('-') | last }}", createdAt: "{{ now }}", type: user_message, output: "{{ canary }}" } }
      until: { $.data.type: assistant_message }
    read:
      get: { http: "GET /project/thread/{{ session }}", gone_if: &missing { status: 500 } }
      list: { http: POST /project/threads, json: { pagination: { first: 100 }, filter: {} }, scope: actor }
    delete: { http: DELETE /project/thread, json: { threadId: "{{ session }}" }, gone_if: *missing }
