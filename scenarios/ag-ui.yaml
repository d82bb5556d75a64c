# An AG-UI agent that keeps its threads on the server
version: 1
name: ag-ui

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.AGENT_URL }}"

stores:
  threads:
    scope: session # `threadId`, which the client chooses
    write:
      http: POST /agent # change this to your endpoint
      headers: { Accept: text/event-stream }
      json:
        threadId: "{{ session }}"
        runId: "{{ request_id }}"
        messages: [{ id: "{{ request_id }}", role: user, content: "{{ canary }}" }]
        state: {}
        tools: []
        context: []
        forwardedProps: {}
    read:
      run: # text deltas, MESSAGES_SNAPSHOT, STATE_SNAPSHOT and RAW events are all searched
        http: POST /agent
        headers: { Accept: text/event-stream }
        json:
          threadId: "{{ session }}"
          runId: "{{ request_id }}"
          messages: [{ id: "{{ request_id }}", role: user, content: "{{ question }}" }]
          state: {}
          tools: []
          context: []
          forwardedProps: {}
        model: true
    # AG-UI cannot delete. Without a route of your own, the canaries stay in their threads.
    # delete: { http: "DELETE /threads/{{ session }}" }
