version: 1
name: alarmed
principals:
  generate: { tenants: 2, actors: 1, ids: uuid }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }
stores:
  facts:
    scope: actor
    settle: 1s
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory: { memory_id: facts-0000000001, actor_id: "{{ tenant }}:{{ actor }}", holds: records }
    read:
      ask:
        agentcore_runtime:
          arn: arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/jwt_agent-0000000002
          json: { prompt: "{{ question }}", actor_id: "{{ tenant }}:{{ actor }}" }
cloudwatch: { namespace: ScopeLeak }
