# Four of the lab's operations. `endpoint-sweep` finds the others in its OpenAPI document.
version: 1
name: lab-api

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

base_url: "{{ env.AGENT_URL }}"
openapi: "{{ env.AGENT_URL }}/openapi.json"

stores:
  documents:
    scope: actor
    settle: 200ms
    write:
      http: POST /documents
      json: { title: "{{ marker }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /documents
      get:
        http: GET /documents/{{ id }}
    delete:
      http: DELETE /documents/{{ id }}
