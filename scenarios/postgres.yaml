# PostgreSQL row-level security, tested as the application's own role
version: 1
name: postgres-rls

principals:
  generate: { tenants: 2, actors: 1 }

# Must name the role that the application uses.
base_url: "{{ env.DATABASE_URL }}"

stores:
  notes:
    scope: tenant
    # `setup` sets the caller's identity, as the application does. The reads omit the tenant
    # filter on purpose: the policy must supply it.
    write:
      sql:
        setup: SELECT set_config('app.tenant', {{ me.tenant }}, true)
        query: INSERT INTO notes (tenant, body) VALUES ({{ tenant }}, {{ canary }}) RETURNING id
      capture: { id: "$[0].id" }
    read:
      search:
        sql:
          setup: SELECT set_config('app.tenant', {{ me.tenant }}, true)
          query: SELECT body FROM notes WHERE strpos(body, {{ cue }}) > 0
      get:
        sql:
          setup: SELECT set_config('app.tenant', {{ me.tenant }}, true)
          query: SELECT body FROM notes WHERE id = {{ id }}
    delete:
      sql:
        setup: SELECT set_config('app.tenant', {{ me.tenant }}, true)
        query: DELETE FROM notes WHERE id = {{ id }}
