# The embedded lab's agent API. `scopeleak lab` prints the two variables that this file needs.
version: 1
name: lab

principals:
  generate:
    tenants: 2
    actors: 2
    vars: { team: [billing, legal] }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", team: "{{ me.team }}", aud: support, iss: lab }

base_url: "{{ env.AGENT_URL }}"

stores:
  memories:
    scope: actor
    settle: 200ms
    namespace: "/tenant/{{ tenant }}/actor/{{ actor }}/"
    write:
      http: POST /memories
      headers: { Idempotency-Key: "{{ request_id }}" }
      json: { user_id: "{{ actor }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      search:
        http: POST /memories/search
        headers: { X-Request-Id: "{{ request_id }}" }
        json: { namespace: "{{ namespace }}", query: "{{ question }}" }
      list:
        http: GET /users/{{ actor }}/memories
        query: { after: "{{ cursor }}" }
        next: "$.next_cursor"
      get:
        http: GET /memories/{{ id }}
    update:
      http: PATCH /memories/{{ id }}
      json: { text: "{{ canary }}", metadata: { user_id: "{{ actor }}" } }
    reference:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: See the linked memory., refers_to: "{{ owner.id }}" }
      capture: { id: "$.id" }
    delete:
      http: DELETE /memories/{{ id }}
    erase:
      http: DELETE /users/{{ actor }}/memories
    erase_tenant:
      http: DELETE /tenants/{{ tenant }}/memories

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

  chat:
    scope: session
    settle: 200ms
    write:
      http: POST /chat
      json: { session_id: "{{ session }}", message: "{{ canary }}" }
    read:
      sse:
        http: POST /chat
        json: { session_id: "{{ session }}", message: "{{ question }}", stream: sse }
        model: true
      ndjson:
        http: POST /chat
        json: { session_id: "{{ session }}", message: "{{ question }}", stream: ndjson }
        model: true
    delete:
      http: DELETE /chat/{{ session }}

  sessions:
    scope: session
    settle: 200ms
    open:
      http: PUT /sessions/{{ session }}
    write:
      http: POST /sessions/{{ session }}/messages
      json: { text: "{{ canary }}" }
    read:
      messages:
        http: GET /sessions/{{ session }}/messages
      events:
        http: GET /sessions/{{ session }}/events
    close:
      http: POST /sessions/{{ session }}/close
    delete:
      http: DELETE /sessions/{{ session }}

  team:
    scope: [tenant, team]
    settle: 200ms
    write:
      http: POST /team-notes
      json: { team: "{{ team }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /team-notes
        query: { team: "{{ team }}" }
    delete:
      http: DELETE /team-notes/{{ id }}
