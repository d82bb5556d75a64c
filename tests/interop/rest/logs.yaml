version: 1
name: logs
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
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
      get:
        http: GET /memories/{{ id }}
    delete:
      http: DELETE /memories/{{ id }}
sinks:
  app-log: { files: "{{ env.LOG_FILES }}", settle: 200ms }
