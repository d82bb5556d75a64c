version: 1
name: memory
principals:
  generate: { tenants: 2, actors: 1, ids: uuid }
auth:
  aws:
    role_arn: arn:aws:iam::000000000000:role/tenant
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }
stores:
  records:
    scope: actor
    settle: 1s
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory: { memory_id: "{{ env.MEMORY_ID }}", actor_id: "{{ tenant }}:{{ actor }}", holds: records }
  events:
    scope: actor
    settle: 1s
    agentcore_memory: { memory_id: "{{ env.MEMORY_ID }}", actor_id: "{{ tenant }}:{{ actor }}", holds: events }
cloudwatch: { namespace: ScopeLeak }
