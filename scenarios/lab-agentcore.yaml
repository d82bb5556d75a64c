# Memory in the lab's mock AWS services. Set AWS_ENDPOINT_URL to the lab, with any region and keys.
version: 1
name: lab-agentcore

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  aws:
    role_arn: arn:aws:iam::123456789012:role/scopeleak-tenant
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

stores:
  records:
    scope: actor
    settle: 200ms
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: facts-0000000001
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: records

  events:
    scope: actor
    settle: 200ms
    agentcore_memory:
      memory_id: facts-0000000001
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: events
      predictable_tokens: true

  summaries:
    scope: session
    settle: 200ms
    namespace: "/actor/{{ tenant }}:{{ actor }}/summaries/{{ session }}/"
    agentcore_memory:
      memory_id: summaries-0000000002
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: extracted

  variables:
    scope: actor
    settle: 200ms
    namespace: "/tenant/{{ tenant }}/user/{{ actor }}/facts/"
    agentcore_memory:
      memory_id: variables-0000000006
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: extracted
      namespace_variables: { tenant: "{{ tenant }}", user: "{{ actor }}" }
