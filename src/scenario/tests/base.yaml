version: 1
name: base
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}" }
base_url: "{{ env.AGENT_URL }}"
stores:
  memories:
    scope: actor
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      get:
        http: GET /users/{{ actor }}/memories/{{ id }}
