# An A2A agent: conversations by context id, and stored tasks
version: 1
name: a2a-agent

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.A2A_URL }}" # the JSON-RPC endpoint on the agent's card

stores:
  conversations:
    scope: session
    write:
      a2a: { send: "{{ canary }}", context: "{{ session }}" }
    read:
      ask:
        a2a: { send: "{{ question }}", context: "{{ session }}" }
        model: true
      stream:
        a2a: { send: "{{ question }}", context: "{{ session }}", stream: true }
        model: true

  tasks: # omit this if the agent responds with plain messages
    scope: actor
    write:
      a2a: { send: "{{ canary }}" }
      capture: { id: "$.task.id" }
    read:
      get:
        a2a: { task: "{{ id }}" }
      list:
        a2a: { list: true }
