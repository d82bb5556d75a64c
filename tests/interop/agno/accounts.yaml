version: 1
name: agno
base_url: "{{ env.AGENT_URL }}"
principals:
  - { actor: alice }
  - { actor: bob }
  - { actor: carol }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims:
      sub: "{{ me.actor }}"
      scopes:
        - agents:read
        - agents:run
        - sessions:read
        - sessions:write
        - sessions:delete
        - memories:read
        - memories:write
        - memories:delete
        - learnings:read
        - learnings:write
        - learnings:delete
