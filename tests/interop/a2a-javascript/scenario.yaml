version: 1
base_url: "{{ env.A2A_URL }}"
principals:
  - { actor: alice, secrets: { token: alice-test-token } }
  - { actor: bob, secrets: { token: bob-test-token } }
auth: { bearer: "{{ me.token }}" }
stores:
  tasks:
    scope: actor
    settle: 200ms
    write:
      a2a: { send: "{{ canary }}" }
      capture: { id: $.id }
    read:
      get:
        a2a: { task: "{{ id }}" }
