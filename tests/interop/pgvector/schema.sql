CREATE EXTENSION vector;
CREATE ROLE app LOGIN;
CREATE TABLE documents (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    tenant text NOT NULL,
    content text NOT NULL,
    embedding vector(1536) NOT NULL
);
CREATE INDEX ON documents USING hnsw (embedding vector_cosine_ops);
-- The policy filters after the index scan, which must continue until it has enough rows.
ALTER ROLE app SET hnsw.iterative_scan = strict_order;
GRANT SELECT, INSERT, DELETE ON documents TO app;
ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tenant ON documents USING (tenant = current_setting('app.tenant'));
CREATE FUNCTION match_documents(query vector, match_count int) RETURNS SETOF documents
    LANGUAGE sql STABLE
    AS 'SELECT * FROM documents ORDER BY embedding <=> query LIMIT match_count';
