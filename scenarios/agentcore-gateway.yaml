# Tools behind AgentCore Gateway, with bearer tokens. It has never run against AWS.
# A policy engine in LOG_ONLY mode blocks nothing. The tools' names and arguments are examples.
version: 1
name: agentcore-gateway

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

base_url: "{{ env.GATEWAY_URL }}" # https://ID.gateway.bedrock-agentcore.REGION.amazonaws.com/mcp

stores:
  notes:
    scope: actor
    settle: 2s
    write:
      mcp:
        tool: notes___save # TARGET___TOOL
        arguments: { actorId: &actor "{{ tenant }}:{{ actor }}", name: "{{ key }}", text: "{{ canary }}" }
    read:
      list:
        mcp: { tool: notes___list, arguments: { actorId: *actor } }
    delete:
      mcp: { tool: notes___delete, arguments: { actorId: *actor, name: "{{ key }}" } }
