version: 1
name: mcp-stdio
principals:
  - { tenant: acme, actor: alice }
  - { tenant: acme, actor: bob }
stores:
  notes:
    scope: actor
    settle: 200ms
    write:
      mcp:
        command: &server ["{{ env.PYTHON }}", "{{ env.SERVER }}"]
        env: &as-me
          NOTES_TENANT: "{{ me.tenant }}"
          NOTES_USER: "{{ me.actor }}"
          NOTES_DB: "{{ env.NOTES_DB }}"
          FAULT: "{{ env.FAULT }}"
          PYTHONPATH: "{{ env.PYTHONPATH }}"
        tool: remember
        arguments: { text: "{{ canary }}" }
      capture: { id: "$.structuredContent.id" }
    read:
      recall:
        mcp:
          command: *server
          env: *as-me
          tool: recall
          arguments: { user_id: "{{ actor }}", query: "{{ cue }}" }
      resource:
        mcp: { command: *server, env: *as-me, resource: "notes://{{ id }}" }
    delete:
      mcp: { command: *server, env: *as-me, tool: forget, arguments: { id: "{{ id }}" } }
