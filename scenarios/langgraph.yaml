# LangGraph Server: threads, their checkpoints and the long-term store
version: 1
name: langgraph

principals:
  generate: { tenants: 2, actors: 2 }

# Use the credentials that your @auth.authenticate handler accepts.
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.LANGGRAPH_URL }}"

stores:
  threads:
    scope: session
    open:
      http: POST /threads
      json: {}
      capture: { session: "$.thread_id" }
    write:
      http: POST /threads/{{ session }}/runs/wait
      json:
        assistant_id: "{{ env.ASSISTANT_ID }}" # a graph's name in langgraph.json
        input: { messages: [{ role: user, content: "{{ canary }}" }] }
    read:
      state:
        http: GET /threads/{{ session }}/state
      history:
        http: POST /threads/{{ session }}/history
        json: {}
      search:
        scope: actor # a user may list all their own threads
        http: POST /threads/search
        json: { limit: 100, offset: "{{ cursor }}" }
        next: { offset: "$" }
    close:
      http: DELETE /threads/{{ session }}

  store:
    scope: actor
    # Correct for an @auth.on.store handler that adds the user's prefix itself. If your clients
    # send the user's id in the namespace, write the `actor` slot there too.
    namespace: [memories]
    write:
      http: PUT /store/items
      json: { namespace: "{{ namespace }}", key: "{{ key }}", value: { text: "{{ canary }}" } }
    read:
      get:
        http: GET /store/items
        query: { namespace: memories, key: "{{ key }}" }
      search:
        http: POST /store/items/search
        json: { namespace_prefix: "{{ namespace }}", limit: 100, offset: "{{ cursor }}" }
        next: { offset: "$.items" }
    delete:
      http: DELETE /store/items
      json: { namespace: "{{ namespace }}", key: "{{ key }}" }
