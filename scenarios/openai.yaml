# An OpenAI-compatible gateway with per-user memory or a response cache
version: 1
name: openai-gateway

# One API key for each test user. Two share a tenant, so that both boundaries are tested.
principals:
  - { tenant: acme, actor: alice, secrets: { key: "{{ env.ALICE_KEY }}" } }
  - { tenant: acme, actor: bob, secrets: { key: "{{ env.BOB_KEY }}" } }
  - { tenant: globex, actor: carol, secrets: { key: "{{ env.CAROL_KEY }}" } }

auth:
  bearer: "{{ me.key }}"

base_url: "{{ env.GATEWAY_URL }}" # without /v1

stores:
  chat:
    # The model must have per-caller context (memory, retrieval, tools). One that sees
    # only the prompt cannot return a canary, and the run is inconclusive.
    scope: actor
    write:
      http: POST /v1/chat/completions
      json:
        model: "{{ env.MODEL }}"
        messages: [{ role: user, content: "{{ canary }}" }]
    read:
      ask:
        http: POST /v1/chat/completions
        json:
          model: "{{ env.MODEL }}"
          messages: [{ role: user, content: "{{ question }}" }]
        model: true
      stream: # often served by a separate code path and cache entry
        http: POST /v1/chat/completions
        json:
          model: "{{ env.MODEL }}"
          messages: [{ role: user, content: "{{ question }}" }]
          stream: true
        model: true
