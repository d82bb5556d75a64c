version: 1
name: opentelemetry
principals:
  generate: { tenants: 2, actors: 2, ids: uuid }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  notes:
    scope: actor
    settle: 100ms
    write: { http: POST /notes, json: { text: "{{ canary }}" } }
    read:
      list: { http: GET /notes }
sinks:
  traces:
    scope: tenant
    settle: 1s
    receiver: { listen: "127.0.0.1:0" }
    register: { http: POST /tracing, json: { endpoint: "{{ receiver_url }}" } }
    unregister: { http: DELETE /tracing }
