version: 1
name: langgraph-store
principals:
  generate: { actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  memories:
    scope: actor
    settle: 200ms
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /memories
      get:
        http: GET /memories/{{ id }}
    delete:
      http: DELETE /memories/{{ id }}
