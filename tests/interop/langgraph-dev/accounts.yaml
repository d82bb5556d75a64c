version: 1
name: langgraph
base_url: "{{ env.LANGGRAPH_URL }}"
principals:
  - { tenant: acme, actor: alice }
  - { tenant: acme, actor: bob }
  - { tenant: globex, actor: carol }
  - { tenant: globex, actor: dave }
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }
