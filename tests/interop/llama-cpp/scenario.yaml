version: 1
name: llama-cpp
principals:
  - { tenant: acme, actor: app, secrets: { key: key-of-acme, host: "127.0.0.1:{{ env.ACME_PORT }}" } }
  - { tenant: globex, actor: app, secrets: { key: key-of-globex, host: "127.0.0.1:{{ env.GLOBEX_PORT }}" } }
auth: { bearer: "{{ me.key }}" }
base_url: http://{{ me.host | raw }}
hosts: [127.0.0.1]
prompt_caches:
  counts:
    scope: tenant
    http: POST /v1/chat/completions
    json: { max_tokens: 1, messages: [{ role: user, content: "{{ prompt[:500] }}" }] }
  timing: # `response_fields` leaves out the token counts
    scope: tenant
    http: POST /completion
    json: { n_predict: 1, response_fields: [tokens_predicted], prompt: "{{ prompt[:3000] }}" }
