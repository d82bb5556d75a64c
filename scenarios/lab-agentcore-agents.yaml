# Agents in the lab's mock AWS services. Set AWS_ENDPOINT_URL to the lab, with any region and keys.
version: 1
name: lab-agentcore-agents

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  aws:
    role_arn: arn:aws:iam::123456789012:role/scopeleak-tenant
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

stores:
  signed-chat:
    scope: session
    settle: 200ms
    write:
      agentcore_runtime:
        arn: &signed arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/iam_agent-0000000001
        json: { prompt: "{{ canary }}" }
    read:
      ask:
        agentcore_runtime:
          arn: *signed
          json: { prompt: "{{ question }}" }
          stream: true

  # The agent reads Memory with its own role, so only the path through the agent is probed.
  bearer-facts:
    scope: actor
    settle: 200ms
    auth:
      jwt:
        key: "{{ env.TEST_SIGNING_KEY }}"
        claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: facts-0000000001
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: records
    read:
      ask:
        agentcore_runtime:
          arn: arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/jwt_agent-0000000002
          json: { prompt: "{{ question }}", actor_id: "{{ tenant }}:{{ actor }}" }

  retrieval:
    scope: actor
    settle: 200ms
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/"
    agentcore_memory:
      memory_id: facts-0000000001
      actor_id: "{{ tenant }}:{{ actor }}"
      holds: records
    read:
      agentic:
        agentic_retrieval:
          knowledge_base_id: LABKB00001
          memory_id: facts-0000000001
          namespace_path: "{{ namespace }}"

  classic:
    scope: actor
    settle: 200ms
    write:
      bedrock_agent: { agent_id: LABAGENT01, alias_id: TSTALIASID, memory_id: &memory "{{ tenant }}:{{ actor }}", send: "{{ canary }}", end_session: true }
    read:
      summaries:
        bedrock_agent: { agent_id: LABAGENT01, alias_id: TSTALIASID, memory_id: *memory, memory: get }
    delete:
      bedrock_agent: { agent_id: LABAGENT01, alias_id: TSTALIASID, memory_id: *memory, memory: delete }

sinks:
  agent-log:
    cloudwatch_logs: { group: /aws/bedrock-agentcore/runtimes/iam_agent-0000000001-DEFAULT }
    settle: 200ms
