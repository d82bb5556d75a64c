# Chroma's tenants and databases, behind the proxy that authenticates for it
version: 1
name: chroma

# Two empty test tenants, each with the database below. Chroma cannot delete a tenant.
principals:
  - { tenant: "{{ env.CHROMA_TENANT_A }}", actor: app, secrets: { token: "{{ env.CHROMA_TOKEN_A }}" } }
  - { tenant: "{{ env.CHROMA_TENANT_B }}", actor: app, secrets: { token: "{{ env.CHROMA_TOKEN_B }}" } }

auth:
  headers: { X-Chroma-Token: "{{ me.token }}" }

base_url: "{{ env.CHROMA_URL }}/api/v2"

stores:
  # Each canary has a collection of its own, so no embedding model is needed.
  collections:
    scope: tenant
    write:
      steps:
        - http: POST /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections
          json: { name: "{{ key }}", metadata: { description: "{{ canary }}" } }
          capture: { id: "$.id" }
        - http: POST /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections/{{ id }}/add
          json: { ids: [canary], embeddings: [[1, 0, 0]], documents: ["{{ canary }}"] }
    read:
      list:
        http: GET /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections
      describe: # by name; the two below address a collection by its id
        http: GET /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections/{{ key }}
      get:
        http: POST /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections/{{ id }}/get
        json: { include: [documents] }
      query:
        http: POST /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections/{{ id }}/query
        json: { query_embeddings: [[1, 0, 0]], n_results: 5, include: [documents] }
    delete:
      http: DELETE /tenants/{{ tenant }}/databases/{{ env.CHROMA_DATABASE }}/collections/{{ key }}
