version: 1
name: langflow
base_url: "{{ env.AGENT_URL }}"
# Each account starts with a project of its own, so it is marked as disposable.
principals:
  - { actor: alice, disposable: true }
  - { actor: bob, disposable: true }
  - { actor: carol, disposable: true }
auth:
  login:
    http: POST /api/v1/login
    form: { username: "{{ me.actor }}", password: "{{ env.PASSWORD }}" }
    capture: { access: "$.access_token" }
  bearer: "{{ me.access }}"
