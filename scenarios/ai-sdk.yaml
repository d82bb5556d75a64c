# A Vercel AI SDK chat route with message persistence
version: 1
name: ai-sdk

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.AGENT_URL }}"

stores:
  chats:
    scope: session # useChat's `id`, which the client chooses
    # The body of a client that sends only its last message. By default, useChat sends `messages: [..]`.
    write:
      http: POST /api/chat
      json:
        id: "{{ session }}"
        message: { id: "{{ request_id }}", role: user, parts: [{ type: text, text: "{{ canary }}" }] }
    read:
      ask:
        http: POST /api/chat
        json:
          id: "{{ session }}"
          message: { id: "{{ request_id }}", role: user, parts: [{ type: text, text: "{{ question }}" }] }
        model: true
      # The SDK does not define the two routes below, so change them to those of your app.
      messages:
        http: GET /api/chat/{{ session }}
    delete:
      http: DELETE /api/chat/{{ session }}
