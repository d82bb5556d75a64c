# AgentCore Memory behind a per-tenant IAM role. `scopeleak init agentcore --memory-id ID` writes
# such a file from your memory's own namespaces. The ambient AWS credentials seed and clean up.
version: 1
name: agentcore

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

stores:
  facts:
    scope: actor
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: "{{ env.MEMORY_ID }}"
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: records

  events:
    scope: actor
    agentcore_memory:
      memory_id: "{{ env.MEMORY_ID }}"
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: events

cloudwatch: { namespace: ScopeLeak }
