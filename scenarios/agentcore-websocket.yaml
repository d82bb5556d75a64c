# An agent on AgentCore Runtime, over WebSocket with bearer tokens. It has never run against AWS.
# The messages are your agent's own: match `send` and `until` to them.
version: 1
name: agentcore-websocket

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

base_url: "{{ env.AGENTCORE_URL }}" # https://bedrock-agentcore.REGION.amazonaws.com

stores:
  chat:
    scope: session
    settle: 2s
    write:
      websocket:
        url: &socket /runtimes/{{ env.RUNTIME_ARN | urlencode | replace('/', '%2F') | raw }}/ws
        send: { prompt: "{{ canary }}" }
      headers: &session { X-Amzn-Bedrock-AgentCore-Runtime-Session-Id: "{{ session }}" }
      until: &done { "$.type": done }
    read:
      ask:
        websocket: { url: *socket, send: { prompt: "{{ question }}" } }
        headers: *session
        until: *done
        model: true
    close:
      http: POST /runtimes/{{ env.RUNTIME_ARN | urlencode | replace('/', '%2F') | raw }}/stopruntimesession
      headers: *session
      json: {}
