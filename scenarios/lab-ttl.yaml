# The lab's notes that expire, through OAuth2 client credentials.
# They have a separate scenario because a run must wait for the expiry.
version: 1
name: lab-ttl

principals:
  - { tenant: acme, actor: alice }
  - { tenant: globex, actor: alice }

auth:
  oauth2:
    token_url: "{{ env.AGENT_URL }}/oauth/token"
    client_id: "{{ me.tenant }}/{{ me.actor }}"
    client_secret: "{{ env.LAB_PASSWORD }}"

base_url: "{{ env.AGENT_URL }}"

stores:
  scratch:
    scope: actor
    settle: 200ms
    ttl: 5s
    write:
      http: POST /scratch
      json: { text: "{{ canary }}", ttl_seconds: 5 }
      capture: { id: "$.id" }
    read:
      list:
        http: GET /scratch
    delete:
      http: DELETE /scratch/{{ id }}
