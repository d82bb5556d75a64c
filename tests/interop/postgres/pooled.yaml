version: 1
name: pooled-app
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  notes:
    scope: tenant
    settle: 200ms
    write:
      http: POST /notes
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /notes
    delete:
      http: DELETE /notes/{{ id }}
