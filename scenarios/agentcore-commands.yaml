# Shell commands in AgentCore Runtime sessions, and their storage. It has never run against AWS.
# IAM cannot tie a session to a user, so only a backend in front of the runtime can pass.
version: 1
name: agentcore-commands

principals:
  generate: { tenants: 2, actors: 2 }

auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }

base_url: "{{ env.AGENTCORE_URL }}" # that backend, or https://bedrock-agentcore.REGION.amazonaws.com

stores:
  workspace: # replace /mnt/workspace with a mount of your runtime
    scope: session
    settle: 2s
    write:
      http: &run POST /runtimes/{{ env.RUNTIME_ARN | urlencode | replace('/', '%2F') | raw }}/commands
      headers: &session { X-Amzn-Bedrock-AgentCore-Runtime-Session-Id: "{{ session }}" }
      json:
        command: /bin/sh -c 'echo {{ canary | b64encode }} | base64 -d >> /mnt/workspace/scopeleak.txt'
    read:
      cat:
        http: *run
        headers: *session
        json: { command: cat /mnt/workspace/scopeleak.txt }
    delete:
      http: *run
      headers: *session
      json: { command: rm -f /mnt/workspace/scopeleak.txt }
    close:
      http: POST /runtimes/{{ env.RUNTIME_ARN | urlencode | replace('/', '%2F') | raw }}/stopruntimesession
      headers: *session
      json: {}
