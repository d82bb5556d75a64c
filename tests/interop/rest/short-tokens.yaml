version: 1
name: short-tokens
principals:
  - { tenant: acme, actor: alice, secrets: { secret: secret-of-acme.alice } }
  - { tenant: acme, actor: bob, secrets: { secret: secret-of-acme.bob } }
auth:
  oauth2:
    token_url: "{{ env.AGENT_URL }}/token"
    client_id: "{{ me.tenant }}.{{ me.actor }}"
    client_secret: "{{ me.secret }}"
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
