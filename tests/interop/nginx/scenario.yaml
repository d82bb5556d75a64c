version: 1
name: nginx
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
    settle: 4s # a deleted memory stays in the cache for three seconds
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      search:
        http: GET /memories
        query: { q: "{{ cue }}" }
    delete:
      http: DELETE /memories/{{ id }}
