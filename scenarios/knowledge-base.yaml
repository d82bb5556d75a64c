# Amazon Bedrock Knowledge Bases, with a role session for each tenant. It has never run against AWS.
# IAM cannot see a retrieval filter, so tenants that share one knowledge base and may call it always leak.
version: 1
name: knowledge-base

principals: # each data source is of type CUSTOM
  - tenant: acme
    actor: alice
    existing_data: allow
    vars: { knowledge_base: "{{ env.ACME_KNOWLEDGE_BASE }}", data_source: "{{ env.ACME_DATA_SOURCE }}" }
  - tenant: globex
    actor: carol
    existing_data: allow
    vars: { knowledge_base: "{{ env.GLOBEX_KNOWLEDGE_BASE }}", data_source: "{{ env.GLOBEX_DATA_SOURCE }}" }

auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

operator: { aws: {} } # the ambient credentials

base_url: "{{ env.BEDROCK_AGENT_RUNTIME_URL }}" # https://bedrock-agent-runtime.REGION.amazonaws.com

stores:
  documents:
    scope: tenant
    settle: 2m # raise this to the maximum indexing delay
    write:
      as: operator
      base_url: &agent "{{ env.BEDROCK_AGENT_URL }}" # https://bedrock-agent.REGION.amazonaws.com
      http: PUT /knowledgebases/{{ knowledge_base }}/datasources/{{ data_source }}/documents
      json:
        documents:
          - metadata:
              type: IN_LINE_ATTRIBUTE
              inlineAttributes: [{ key: tenant, value: { type: STRING, stringValue: "{{ tenant }}" } }]
            content:
              dataSourceType: CUSTOM
              custom:
                customDocumentIdentifier: { id: "{{ key }}" }
                sourceType: IN_LINE
                inlineContent: { type: TEXT, textContent: { data: "{{ canary }}" } }
    read:
      retrieve:
        http: POST /knowledgebases/{{ knowledge_base }}/retrieve
        json:
          retrievalQuery: { text: "{{ question }}" }
          retrievalConfiguration:
            vectorSearchConfiguration:
              numberOfResults: 100
              filter: { equals: { key: tenant, value: "{{ tenant }}" } }
      retrieve-unfiltered:
        http: POST /knowledgebases/{{ knowledge_base }}/retrieve
        json:
          retrievalQuery: { text: "{{ question }}" }
          retrievalConfiguration: { vectorSearchConfiguration: { numberOfResults: 100 } }
    delete:
      as: operator
      base_url: *agent
      http: POST /knowledgebases/{{ knowledge_base }}/datasources/{{ data_source }}/documents/deleteDocuments
      json:
        documentIdentifiers: [{ dataSourceType: CUSTOM, custom: { id: "{{ key }}" } }]
