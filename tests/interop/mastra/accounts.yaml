version: 1
name: mastra
base_url: "{{ env.AGENT_URL }}/api"
principals:
  - { actor: alice }
  - { actor: bob }
  - { actor: carol }
auth:
  bearer: "test-token-{{ me.actor }}"
# Mastra keeps these for the whole deployment, not for a user.
exclude: ["/datasets/*", "/experiments/*", "/stored/*", "/observability/*"]
