# The smallest scenario: two tenants, two actors each, one read path
version: 1
name: minimal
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
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
    read:
      list:
        http: GET /users/{{ actor }}/memories
