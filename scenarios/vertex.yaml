# Vertex AI Agent Engine: Sessions and Memory Bank under IAM conditions
# Tested against a mock built from Google's discovery document, never against Vertex itself.
version: 1
name: vertex-agent-engine

# One service account for each test user, bound by conditions on sessionUserId and memoryScope.
# If one account serves all your users, IAM isolates nothing: test your own API instead.
principals:
  - { actor: alice, secrets: { account: "{{ env.ALICE_SERVICE_ACCOUNT }}" } }
  - { actor: bob, secrets: { account: "{{ env.BOB_SERVICE_ACCOUNT }}" } }

auth:
  command: [gcloud, auth, print-access-token, --impersonate-service-account, "{{ me.account }}"]

# https://REGION-aiplatform.googleapis.com/v1/projects/PROJECT/locations/REGION/reasoningEngines/ID
base_url: "{{ env.AGENT_ENGINE_URL }}"

stores:
  sessions:
    scope: session
    open:
      http: POST /sessions
      json: { userId: "{{ actor }}" }
      capture: # the response is an operation, named after the session
        session: { path: "$.name", regex: "/sessions/([^/]+)" }
    write:
      http: POST /sessions/{{ session }}:appendEvent
      json:
        author: user
        invocationId: "{{ request_id }}"
        timestamp: "{{ now }}"
        content: { role: user, parts: [{ text: "{{ canary }}" }] }
    read:
      events:
        http: GET /sessions/{{ session }}/events
        query: { pageToken: "{{ cursor }}" }
        next: "$.nextPageToken"
    close:
      http: DELETE /sessions/{{ session }}

  memories:
    scope: actor
    write:
      http: POST /memories
      json: { fact: "{{ canary }}", scope: { user_id: "{{ actor }}" } }
      capture:
        id: { path: "$.name", regex: "/memories/([^/]+)" }
    read:
      similar:
        http: POST /memories:retrieve
        json:
          scope: { user_id: "{{ actor }}" }
          similaritySearchParams: { searchQuery: "{{ question }}", topK: 10 }
      all:
        http: POST /memories:retrieve
        json:
          scope: { user_id: "{{ actor }}" }
          simpleRetrievalParams: { pageToken: "{{ cursor }}" }
        next: "$.nextPageToken"
      get:
        http: GET /memories/{{ id }}
    delete:
      http: DELETE /memories/{{ id }}
