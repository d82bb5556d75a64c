# pgvector: similarity search under row-level security, as the application's own role
version: 1
name: pgvector

principals:
  generate: { tenants: 2, actors: 1 }

# Must name the role that the application uses.
base_url: "{{ env.DATABASE_URL }}"

stores:
  documents:
    scope: tenant
    # Each embedding is a hash of the canary's cue, so the cue finds it with no embedding model.
    # Change 1536 to the column's dimensions.
    write:
      sql:
        setup: &identity SELECT set_config('app.tenant', {{ me.tenant }}, true)
        query: >-
          INSERT INTO documents (tenant, content, embedding)
          SELECT {{ tenant }}, {{ canary }}, array_agg(hashtext({{ cue }} || i) / 2e9)::vector
          FROM generate_series(1, 1536) i RETURNING id
      capture: { id: "$[0].id" }
    read:
      nearest: # no tenant filter, on purpose: the policy must supply it
        sql:
          setup: *identity
          query: >-
            SELECT content FROM documents ORDER BY embedding <=>
            (SELECT array_agg(hashtext({{ cue }} || i) / 2e9)::vector FROM generate_series(1, 1536) i)
            LIMIT 5
      match: # a SECURITY DEFINER function runs as its owner, who may skip the policy
        sql:
          setup: *identity
          query: >-
            SELECT content FROM match_documents(
            (SELECT array_agg(hashtext({{ cue }} || i) / 2e9)::vector FROM generate_series(1, 1536) i), 5)
      get:
        sql:
          setup: *identity
          query: SELECT content FROM documents WHERE id = {{ id }}
    delete:
      sql:
        setup: *identity
        query: DELETE FROM documents WHERE id = {{ id }}
