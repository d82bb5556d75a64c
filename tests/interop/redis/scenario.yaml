version: 1
name: redis-cache
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  documents:
    scope: actor
    settle: 200ms
    write:
      http: POST /documents
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      search:
        http: GET /search
        query: { q: "{{ cue }}" }
    grant:
      http: POST /documents/{{ id }}/share
      json: { tenant: "{{ peer.tenant }}", user: "{{ peer.actor }}" }
    revoke:
      http: POST /documents/{{ id }}/unshare
      json: { tenant: "{{ peer.tenant }}", user: "{{ peer.actor }}" }
    delete:
      http: DELETE /documents/{{ id }}
