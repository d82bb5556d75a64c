version: 1
name: expiring-sessions
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  sessions:
    scope: session
    ttl: 15s
    settle: 2s # Fernet counts age in whole seconds
    write:
      http: POST /chat
      json: { session_id: "{{ session }}", message: "{{ canary }}" }
    read:
      items:
        http: GET /sessions/{{ session }}/items
