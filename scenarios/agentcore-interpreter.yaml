# Files in AgentCore Code Interpreter sessions. It has never run against AWS.
# IAM cannot tie a session to a user, so only a backend in front of the interpreter can pass.
version: 1
name: agentcore-interpreter

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

base_url: "{{ env.AGENTCORE_URL }}" # that backend, or https://bedrock-agentcore.REGION.amazonaws.com

stores:
  files:
    scope: session
    settle: 2s
    open:
      http: PUT /code-interpreters/{{ env.CODE_INTERPRETER_ID }}/sessions/start
      json: { name: scopeleak, sessionTimeoutSeconds: 1800 }
      capture: { session: "$.sessionId" }
    write:
      http: &invoke POST /code-interpreters/{{ env.CODE_INTERPRETER_ID }}/tools/invoke
      headers: &session { x-amzn-code-interpreter-session-id: "{{ session }}" }
      json:
        name: writeFiles
        arguments: { content: [{ path: "{{ key }}.txt", text: "{{ canary }}" }] }
    read:
      read-files:
        http: *invoke
        headers: *session
        json: { name: readFiles, arguments: { paths: ["{{ key }}.txt"] } }
    delete:
      http: *invoke
      headers: *session
      json: { name: removeFiles, arguments: { paths: ["{{ key }}.txt"] } }
    close:
      http: PUT /code-interpreters/{{ env.CODE_INTERPRETER_ID }}/sessions/stop
      query: { sessionId: "{{ session }}" }
      json: {}
