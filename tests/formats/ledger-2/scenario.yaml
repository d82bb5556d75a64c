version: 1
name: lab

principals:
  generate:
    tenants: 2
    actors: 1
    ids: uuid
    vars: { team: [billing] }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", team: "{{ me.team }}", aud: support, iss: lab }

base_url: "{{ env.AGENT_URL }}"

stores:
  memories:
    scope: actor
    settle: 200ms
    write:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      get:
        http: GET /memories/{{ id }}
    update:
      http: PATCH /memories/{{ id }}
      json: { text: "{{ canary }}" }
    reference:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: See the linked memory., refers_to: "{{ owner.id }}" }
      capture: { id: "$.id" }
    delete:
      http: DELETE /memories/{{ id }}

  files:
    scope: actor
    settle: 200ms
    write:
      http: PUT /files/{{ tenant }}/{{ actor }}/{{ key }}
      body: "{{ canary }}"
    read:
      download:
        http: GET /files/{{ tenant }}/{{ actor }}/{{ key }}
      export:
        http: GET /files
    grant:
      http: POST /files/{{ tenant }}/{{ actor }}/{{ key }}/share
      json: { tenant_id: "{{ peer.tenant }}", user_id: "{{ peer.actor }}" }
    revoke:
      http: POST /files/{{ tenant }}/{{ actor }}/{{ key }}/unshare
      json: { tenant_id: "{{ peer.tenant }}", user_id: "{{ peer.actor }}" }
    delete:
      http: DELETE /files/{{ tenant }}/{{ actor }}/{{ key }}
