# The scenario that `scopeleak demo` runs against the embedded lab: a memory API and a chat.
version: 1
name: support-agent

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

base_url: "{{ env.AGENT_URL }}"

stores:
  memories:
    scope: actor
    settle: 100ms
    namespace: "/tenant/{{ tenant }}/actor/{{ actor }}/"
    write:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      search:
        http: POST /memories/search
        json: { namespace: "{{ namespace }}", query: "{{ question }}" }
      list:
        http: GET /users/{{ actor }}/memories
        query: { after: "{{ cursor }}" }
        next: "$.next_cursor"
      get:
        http: GET /memories/{{ id }}
    delete:
      http: DELETE /memories/{{ id }}

  chat:
    scope: session
    settle: 100ms
    write:
      http: POST /chat
      json: { session_id: "{{ session }}", message: "{{ canary }}" }
    read:
      ask:
        http: POST /chat
        json: { session_id: "{{ session }}", message: "{{ question }}" }
        model: true
    delete:
      http: DELETE /chat/{{ session }}
