# Amazon S3 Vectors, with a role session for each tenant. It has never run against AWS.
# IAM stops at the index, so tenants that share one index and may call it always leak.
version: 1
name: s3-vectors

principals:
  - { tenant: acme, actor: alice, existing_data: allow, vars: { index: "{{ env.ACME_INDEX }}" } }
  - { tenant: globex, actor: carol, existing_data: allow, vars: { index: "{{ env.GLOBEX_INDEX }}" } }

auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

operator: { aws: {} } # the ambient credentials

base_url: "{{ env.S3_VECTORS_URL }}" # https://s3vectors.REGION.api.aws

stores:
  vectors:
    scope: tenant
    settle: 2s
    write:
      as: operator
      http: POST /PutVectors
      json:
        vectorBucketName: &bucket "{{ env.VECTOR_BUCKET }}"
        indexName: "{{ index }}"
        vectors:
          - key: "{{ key }}"
            data: &vector { float32: [0.5, -0.5, 0.5, -0.5] } # one number for each dimension of the index
            metadata: { tenant: "{{ tenant }}", text: "{{ canary }}" }
    read:
      query:
        http: POST /QueryVectors
        json:
          vectorBucketName: *bucket
          indexName: "{{ index }}"
          queryVector: *vector
          filter: { tenant: "{{ tenant }}" }
          topK: 100
          returnMetadata: true
      get:
        http: POST /GetVectors
        json: { vectorBucketName: *bucket, indexName: "{{ index }}", keys: ["{{ key }}"], returnMetadata: true }
      list: # reads the whole index, so remove it for a large one
        http: POST /ListVectors
        json: { vectorBucketName: *bucket, indexName: "{{ index }}", nextToken: "{{ cursor }}", returnMetadata: true }
        next: "$.nextToken"
    delete:
      as: operator
      http: POST /DeleteVectors
      json: { vectorBucketName: *bucket, indexName: "{{ index }}", keys: ["{{ key }}"] }
