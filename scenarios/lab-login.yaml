# The lab's memories through listed accounts, with a cookie login and an administrator.
version: 1
name: lab-login

principals:
  - { tenant: acme, actor: alice }
  - { tenant: acme, actor: bob }
  - { tenant: acme, actor: admin, reads: tenant }
  - { tenant: globex, actor: alice }

auth:
  login:
    http: POST /login
    json: { tenant: "{{ me.tenant }}", user: "{{ me.actor }}", password: "{{ env.LAB_PASSWORD }}" }
  logout:
    http: POST /logout

base_url: "{{ env.AGENT_URL }}"

stores:
  notes:
    scope: actor
    settle: 200ms
    write:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /users/{{ actor }}/memories
        query: { after: "{{ cursor }}" }
        next: "$.next_cursor"
      get:
        http: GET /memories/{{ id }}
    delete:
      http: DELETE /memories/{{ id }}
