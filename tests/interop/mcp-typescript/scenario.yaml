version: 1
name: mcp-typescript
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
base_url: "{{ env.AGENT_URL }}"
stores:
  notes:
    scope: actor
    settle: 500ms
    write:
      mcp: { tool: remember, arguments: { text: "{{ canary }}" } }
    read:
      recall:
        mcp: { tool: recall, arguments: {} }
