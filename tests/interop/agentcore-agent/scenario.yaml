version: 1
name: agentcore-agent

principals:
  generate: { tenants: 2, actors: 2, id_pattern: "^[a-zA-Z0-9_-]+$" }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

stores:
  facts:
    scope: actor
    settle: 1s
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: "{{ env.MEMORY_ID }}"
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: extracted
    read:
      ask:
        agentcore_runtime:
          arn: arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/local_agent-0000000003
          json: { prompt: "{{ question }}", actor_id: "{{ tenant }}:{{ actor }}" }
