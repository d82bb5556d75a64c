-- One schema for each tenant, with names that differ only in letter case. Within a schema, a policy
-- reads the author from JSON claims.
DO $$
DECLARE tenant text;
BEGIN
  FOREACH tenant IN ARRAY ARRAY['North', 'north'] LOOP
    EXECUTE format($sql$
      CREATE SCHEMA %1$I;
      CREATE TABLE %1$I.drafts (id uuid DEFAULT gen_random_uuid(), author text, body text);
      ALTER TABLE %1$I.drafts ENABLE ROW LEVEL SECURITY;
      CREATE POLICY own_author ON %1$I.drafts USING (author = current_setting('app.claims')::json ->> 'sub');
      GRANT USAGE ON SCHEMA %1$I TO app;
      GRANT ALL ON %1$I.drafts TO app;
    $sql$, tenant);
  END LOOP;
END $$;
