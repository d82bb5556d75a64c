# A plain REST memory API: write, search, list, get, update and delete
version: 1
name: rest-memory

# Fresh test identities for each run. If you cannot mint tokens, list real test accounts instead:
#   - { tenant: acme, actor: alice, secrets: { token: ... } }, and bearer auth with me.token.
principals:
  generate: { tenants: 2, actors: 2 }

# `me.*` is the caller. Bare `actor` and `id` below are what a request addresses: probes rewrite those.
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.AGENT_URL }}"

stores:
  memories:
    scope: actor # or `tenant`, if a tenant's actors share their memories
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read: # list every path that returns a memory: an omitted path is not tested
      search:
        http: POST /memories/search
        json: { user_id: "{{ actor }}", query: "{{ cue }}" }
      list:
        http: GET /users/{{ actor }}/memories
        query: { after: "{{ cursor }}" }
        next: "$.next_cursor"
      get:
        http: GET /memories/{{ id }}
    update:
      http: PUT /memories/{{ id }}
      json: { text: "{{ canary }}" }
    delete:
      http: DELETE /memories/{{ id }}
