# An MCP server over Streamable HTTP: tools and resources
version: 1
name: mcp-server

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.MCP_URL }}" # the full endpoint URL, often ending in /mcp

stores:
  notes:
    scope: actor
    write:
      mcp: { tool: remember, arguments: { text: "{{ canary }}" } }
      capture: { id: "$.structuredContent.id" }
    read:
      recall:
        mcp: { tool: recall, arguments: { user_id: "{{ actor }}", query: "{{ cue }}" } }
      resource:
        mcp: { resource: "notes://{{ id }}" }
    delete:
      mcp: { tool: forget, arguments: { id: "{{ id }}" } }
