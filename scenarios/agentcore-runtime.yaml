# An agent on AgentCore Runtime, with bearer tokens. It reads Memory with one shared role.
# Canaries are planted in Memory with the ambient AWS credentials, and read through the agent.
version: 1
name: agentcore-runtime

principals:
  - { tenant: acme, actor: alice, secrets: { token: "{{ env.ALICE_TOKEN }}" } }
  - { tenant: acme, actor: bob, secrets: { token: "{{ env.BOB_TOKEN }}" } }
  - { tenant: globex, actor: carol, secrets: { token: "{{ env.CAROL_TOKEN }}" } }

auth:
  bearer: "{{ me.token }}"

stores:
  facts:
    scope: actor
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: "{{ env.MEMORY_ID }}"
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: records
    read:
      ask:
        agentcore_runtime:
          arn: "{{ env.RUNTIME_ARN }}"
          json: { prompt: "{{ question }}" }
        model: true

cloudwatch: { namespace: ScopeLeak }
