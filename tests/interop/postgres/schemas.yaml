version: 1
principals:
  - { tenant: North, actor: alice }
  - { tenant: North, actor: bob }
  - { tenant: north, actor: alice }
base_url: "{{ env.DATABASE_URL }}"
x-setup: &setup >-
  SET search_path TO "{{ me.tenant }}", public;
  SET app.claims = '{"sub": "{{ me.actor }}"}'
stores:
  drafts:
    scope: actor
    settle: 100ms
    write:
      sql:
        setup: *setup
        query: INSERT INTO drafts (author, body) VALUES ({{ me.actor }}, {{ canary }}) RETURNING id
      capture: { id: "$[0].id" }
    read:
      list:
        sql: { setup: *setup, query: "SELECT id, body FROM drafts" }
    delete:
      sql: { setup: *setup, query: "DELETE FROM drafts WHERE id = {{ id }}" }
