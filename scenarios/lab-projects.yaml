# The lab's nested objects: parents, mutations, references, opaque reads and short-lived ids.
version: 1
name: lab-projects

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support, iss: lab }

base_url: "{{ env.AGENT_URL }}"

stores:
  projects:
    scope: actor
    settle: 200ms
    write: { http: POST /projects, json: { text: "{{ marker }}" }, capture: { id: "$.id" } }
    read:
      get: { http: "GET /projects/{{ id }}" }
    delete: { http: "DELETE /projects/{{ id }}" }

  pages:
    scope: actor
    settle: 200ms
    parent: projects
    write:
      http: POST /projects/{{ parent.id }}/pages
      json: { title: "{{ marker }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      get: { http: "GET /pages/{{ id }}" }
      in-project: { http: "GET /projects/{{ parent.id }}/pages" }
      titles: { http: GET /page-titles }
      ids: { http: GET /page-ids, opaque: true }
      metadata: { http: "GET /pages/{{ id }}/metadata", opaque: true }
    delete: { http: "DELETE /pages/{{ id }}" }
    mutations:
      rename: { http: "POST /pages/{{ id }}/rename", json: { title: "{{ marker }}" } }
      archive: { http: "POST /pages/{{ id }}/archive" }
      move: { http: "POST /pages/{{ id }}/move", json: { project_id: "{{ parent.id }}" } }
      bulk-delete: { http: POST /page-deletions, json: { ids: ["{{ id }}"] } }
    reference:
      http: POST /pages/{{ owner.id }}/copy
      capture: { id: "$.id" }

  assistants:
    scope: actor
    settle: 200ms
    write: { http: POST /assistants, json: { text: "{{ canary }}" }, capture: { id: "$.id" } }
    read:
      get: { http: "GET /assistants/{{ id }}" }
      ask:
        http: POST /completions
        json: { assistant_id: "{{ id }}", message: "{{ question }}" }
        model: true
    delete: { http: "DELETE /assistants/{{ id }}" }
    references:
      attach-page:
        from: pages
        http: POST /assistants/{{ id }}/page
        json: { page_id: "{{ owner.id }}" }

  runs:
    scope: actor
    settle: 200ms
    write: { http: POST /runs, json: { text: "{{ canary }}", background: false }, capture: { id: "$.id" } }
    read:
      get: { http: "GET /runs/{{ id }}" }
      output:
        steps:
          - { http: "POST /runs/{{ id }}/streams", capture: { stream: "$.id" } }
          - { http: "GET /streams/{{ stream }}" }
    delete: { http: "DELETE /runs/{{ id }}" }
