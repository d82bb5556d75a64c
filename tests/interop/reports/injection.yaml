# A lab scenario whose names would corrupt, or inject code into, a report that did not escape them.
version: 1
name: "<script>alert(1)</script> ]]> \e[2J **bold** [link](//x.invalid) $(touch pwned)"

principals:
  - { tenant: acme, actor: ann, name: "<img src=x onerror=alert(1)>" }
  - { tenant: acme, actor: bob, name: "]]></failure><testcase name=\"forged\"/>" }
  - { tenant: zeta, actor: cy, name: "'; touch pwned; '\n::error::forged" }

auth:
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }

base_url: "{{ env.AGENT_URL }}"

stores:
  memories:
    scope: actor
    settle: 200ms
    write:
      http: POST /memories
      json: { user_id: "{{ actor }}", text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /users/{{ actor }}/memories
        headers: { X-Note: "</pre><script>alert(1)</script> ]]> ``` '$(touch pwned)' `touch pwned`" }
        query: { after: "{{ cursor }}" }
        next: "$.next_cursor"
    delete:
      http: DELETE /memories/{{ id }}
