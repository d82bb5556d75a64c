CREATE ROLE app LOGIN;
CREATE TABLE notes (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    tenant text NOT NULL,
    body text NOT NULL
);
GRANT SELECT, INSERT, DELETE ON notes TO app;
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tenant ON notes USING (tenant = current_setting('app.tenant'));
