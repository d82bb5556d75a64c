# An AgentCore Harness and its memory. It has never run against AWS.
# IAM cannot limit `actorId` or the session, so only a backend in front of the harness can pass.
version: 1
name: agentcore-harness

principals:
  generate: { tenants: 2, actors: 2, id_pattern: "[A-Za-z0-9_-]+" } # the ids that your sign-up allows

base_url: "{{ env.AGENTCORE_URL }}" # that backend, or https://bedrock-agentcore.REGION.amazonaws.com

stores:
  facts:
    scope: actor
    settle: 3m
    namespace: "/actor/{{ tenant }}:{{ actor }}/facts/" # as in the memory's semantic strategy
    agentcore_memory: # the ambient credentials plant canaries, and remove the turns that the harness saves
      memory_id: "{{ env.MEMORY_ID }}"
      actor_id: &actor "{{ tenant }}:{{ actor }}"
      holds: extracted
    read:
      ask:
        auth:
          aws:
            role_arn: "{{ env.TENANT_ROLE_ARN }}"
            session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }
        http: POST /harnesses/invoke
        query: { harnessArn: "{{ env.HARNESS_ARN }}" }
        headers: { X-Amzn-Bedrock-AgentCore-Runtime-Session-Id: "{{ session }}" }
        json:
          actorId: *actor
          messages: [{ role: user, content: [{ text: "{{ question }}" }] }]
        model: true
