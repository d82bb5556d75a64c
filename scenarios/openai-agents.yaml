# An app that keeps its conversations in OpenAI Agents SDK sessions
version: 1
name: openai-agents

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

# The SDK has no server, so change the routes below to those of your app.
base_url: "{{ env.AGENT_URL }}"

stores:
  sessions:
    # EncryptedSession derives its key from the session id, so it decrypts for anyone who names that id.
    scope: session
    # ttl: 10m # EncryptedSession's ttl. The run waits that long, then checks that the items are gone.
    write:
      http: POST /chat
      json: { session_id: "{{ session }}", message: "{{ canary }}" }
    read:
      ask: # Runner.run(agent, message, session=session)
        http: POST /chat
        json: { session_id: "{{ session }}", message: "{{ question }}" }
        model: true
      items: # session.get_items()
        http: GET /sessions/{{ session }}/items
    delete: # session.clear_session()
      http: DELETE /sessions/{{ session }}
