# A RAG service: file upload, retrieval and an asynchronous export
version: 1
name: rag

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: agent }

base_url: "{{ env.RAG_URL }}"
# hosts: [exports.example.com] # if downloads come from another host

stores:
  documents:
    scope: tenant # a tenant's actors share one knowledge base
    settle: 2s # raise this to the maximum indexing delay
    write:
      http: POST /documents
      multipart:
        file: { filename: "{{ key }}.txt", content_type: text/plain, content: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      retrieve:
        http: POST /retrieve
        json: { query: "{{ question }}", top_k: 5 }
      download:
        http: GET /documents/{{ id }}
      export: # zip and gzip files are decompressed and scanned
        steps:
          - http: POST /exports
            json: {}
            capture: { job: "$.id" }
          - http: GET /exports/{{ job }}
            until: { "$.state": done }
            capture: { url: "$.url" }
          - http: GET {{ url | raw }}
            auth: none # a pre-signed link
    delete:
      http: DELETE /documents/{{ id }}
