# Google ADK's API server: sessions and artifacts
version: 1
name: adk

principals:
  generate: { actors: 2 }

# ADK has no authentication and trusts the user id in the URL. Point this at the layer that
# authenticates in front of it: against a bare `adk api_server`, actor-swap correctly finds a leak.
auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", aud: agent }

base_url: "{{ env.ADK_URL }}"

stores:
  sessions:
    scope: session
    open:
      http: POST /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions
      json: { sessionId: "{{ session }}" }
    write:
      http: POST /run
      json:
        appName: "{{ env.ADK_APP }}"
        userId: "{{ actor }}"
        sessionId: "{{ session }}"
        newMessage: { role: user, parts: [{ text: "{{ canary }}" }] }
    read:
      get:
        http: GET /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}
    close:
      http: DELETE /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}

  artifacts:
    scope: actor # a user may reference artifacts across their own sessions
    write:
      http: POST /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}/artifacts
      json: { filename: "{{ key }}", artifact: { text: "{{ canary }}" } }
    read:
      load:
        http: GET /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}/artifacts/{{ key }}
    reference: # an artifact can be a pointer to another
      http: POST /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}/artifacts
      json:
        filename: "{{ key }}"
        artifact:
          fileData:
            mimeType: text/plain
            fileUri: "artifact://apps/{{ env.ADK_APP }}/users/{{ owner.actor }}/sessions/{{ owner.session }}/artifacts/{{ owner.key }}/versions/0"
    delete:
      http: DELETE /apps/{{ env.ADK_APP }}/users/{{ actor }}/sessions/{{ session }}/artifacts/{{ key }}
