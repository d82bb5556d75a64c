//! Invalid scenarios are rejected with the right line and message.

use super::{BASE, SECRET, build_listed_scenario, edit_base, expect_error};

const GET: &str = "http: GET /users/{{ actor }}/memories/{{ id }}";

#[track_caller]
fn assert_rejected(text: &str, line: u32, fragments: &[&str]) {
    let error = expect_error(text);
    let message = error.to_string();
    println!("{message}\n");
    assert_eq!(error.line, Some(line), "{message}");
    assert!(
        message.contains(&format!("scenario.yaml:{line}:")),
        "{message}"
    );
    assert!(!message.contains("hunter2"), "{message}");
    for fragment in fragments {
        assert!(message.contains(fragment), "no {fragment:?} in\n{message}");
    }
}

/// Each row has the text to replace in `BASE`, its replacement, the expected line, and the
/// expected fragments of the message.
#[track_caller]
fn assert_edits_rejected(rows: &[(&str, &str, u32, &[&str])]) {
    for (old, new, line, fragments) in rows {
        assert_rejected(&edit_base(old, new), *line, fragments);
    }
}

#[test]
#[rustfmt::skip]
fn suggests_closest_match_for_misspelt_name() {
    assert_edits_rejected(&[
        ("base_url:", "baseurl:", 9, &["unknown key `baseurl`", "did you mean `base_url`"]),
        ("capture:", "captures:", 16, &["did you mean `capture`"]),
        ("claims:", "clams:", 8, &["did you mean `claims`"]),
        ("actors: 2", "actor: 2", 4, &["did you mean `actors`"]),
        ("{{ actor }}", "{{ actr }}", 19, &["unknown variable `actr`", "did you mean `actor`"]),
        ("me.tenant", "me.tennant", 8, &["did you mean `me.tenant`"]),
        ("scope: actor", "scope: actors", 12, &["did you mean `actor`"]),
        ("POST /", "PSOT /", 14, &["did you mean `POST`"]),
        ("", "accept: [{ probe: actor_swap, reason: x, until: 2030-01-01 }]", 20, &["did you mean `actor-swap`"]),
        ("", "accept: [{ probe: replay, store: memory, reason: x, until: 2030-01-01 }]", 20, &["unknown store"]),
        ("", "accept: [{ probe: replay, path: gett, reason: x, until: 2030-01-01 }]", 20, &["did you mean `get`"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn rejects_variable_outside_its_scope() {
    assert_edits_rejected(&[
        ("{{ id }}", "{{ canary }}", 19, &["only `write` and `update`"]),
        ("{{ id }}", "{{ (canary ~ '') | upper }}", 19, &["only `write` and `update`"]),
        ("{{ id }}", "{{ owner.id }}", 19, &["only `reference`"]),
        ("{{ id }}", "{{ peer.actor }}", 19, &["only `grant` and `revoke`"]),
        ("{{ id }}", "{{ namespace }}", 19, &["give the store a `namespace`"]),
        ("{{ id }}", "{{ note }}", 19, &["capture: { note:"]),
        ("POST /memories", "POST /memories/{{ id }}", 14, &["unknown variable `id`"]),
        ("me.actor", "actor", 8, &["write `me.actor`"]),
        ("tenants: 2, ", "", 8, &["no tenant"]),
        ("{{ env.AGENT_URL }}", "https://{{ tenant }}.example.com", 9, &["slot cannot be part of a host"]),
        ("env.KEY", "env.UNSET_KEY", 7, &["UNSET_KEY is not set", "export"]),
        ("", "sinks: { log: { files: \"{{ tenant }}.log\" } }", 20, &["give the sink a `scope`"]),
        ("", "    erase: { http: \"DELETE /all/{{ id }}\" }", 20, &["`id`"]),
    ]);
}

#[test]
fn lists_all_unset_environment_variables() {
    let text = BASE.replace("env.", "env.UNSET_");
    assert_rejected(&text, 7, &["UNSET_AGENT_URL, UNSET_KEY"]);
}

#[test]
#[rustfmt::skip]
fn rejects_ineffective_or_destructive_store() {
    assert_edits_rejected(&[
        ("{{ canary }}", "{{ question }}", 14, &["never sends `{{ canary }}`"]),
        ("scope: actor", "scope: session", 12, &["no request uses `{{ session }}`"]),
        ("", "        scope: session", 20, &["narrower"]),
        ("", "        next: $.next", 20, &["never sends"]),
        ("{ id:", "{ actor:", 16, &["built-in"]),
        ("{ id:", "{ session:", 16, &["only `open`"]),
        ("", "    delete: { http: \"DELETE /users/{{ actor }}\" }", 20, &["real data", "`erase`"]),
        ("", "    delete: { http: \"DELETE /files/{{ key }}\" }", 20, &["real data"]),
        ("", "    revoke: { http: POST /unshare }", 20, &["no `grant`"]),
        ("", "    reference: { http: POST /links }", 20, &["owner.*"]),
        ("", "    erase: { http: DELETE /all, as: operator }\noperator: { bearer: x }", 20, &["whose data"]),
        ("", "        as: operator", 20, &["no operator"]),
        (GET, "steps: [{ http: GET /x, as: operator }]", 19, &["whole request"]),
        ("tenants: 2, actors: 2", "tenants: 1, actors: 1", 4, &["at least two"]),
        ("tenants: 2, actors: 2", "tenants: 200, actors: 200", 4, &["limit is 10000"]),
    ]);
    let one_tenant = edit_base("tenants: 2", "tenants: 1").replace("scope: actor", "scope: tenant");
    assert_rejected(&one_tenant, 12, &["no scope separates"]);
}

#[test]
#[rustfmt::skip]
fn rejects_malformed_values() {
    assert_edits_rejected(&[
        ("version: 1", "version: 2", 1, &["only `version: 1`"]),
        ("actors: 2", "actors: many", 4, &["whole number"]),
        ("actors: 2", "actors: 2, id_pattern: \"[a-\"", 4, &["regex does not parse"]),
        ("    claims", "    algorithm: RS256\n    claims", 7, &["cannot sign with RS256"]),
        ("\"$.id\"", "id", 16, &["not a JSONPath"]),
        ("\"{{ canary }}\"", "{{ canary }}", 15, &["in quotes"]),
        ("{{ id }}", "{{ id", 19, &["never closed"]),
        ("{{ env.AGENT_URL }}", "localhost:8000", 9, &["not an http or https URL"]),
        ("base_url: \"{{ env.AGENT_URL }}\"\n", "", 13, &["add `base_url:`"]),
        ("    scope: actor\n", "", 12, &["`scope` is missing"]),
        (GET, "model: true", 19, &["has no transport"]),
        (GET, "http: GET {{ id }}", 19, &["| raw"]),
        (GET, "command: cat notes", 19, &["expected a list"]),
        (GET, "command: [\"{{ actor }}\"]", 19, &["choose the program"]),
        (GET, "{ mcp: { tool: get }, json: {} }", 19, &["not supported with `mcp`"]),
        ("", "        model: yes please", 20, &["true or false"]),
        ("", "        json: {}\n        body: x", 21, &["cannot be used together"]),
        ("", "        headers: { X Tenant: a }", 20, &["valid header name"]),
        ("", "        forge: { \"$.a[*].b\": actor }", 20, &["one field"]),
        ("", "    settle: soon", 20, &["not a duration"]),
        ("", "tls: { ca: missing.pem }", 20, &["cannot read"]),
        ("", "wording: { sentence: hello }", 20, &["{cue}"]),
        ("", "accept: [{ probe: replay, reason: x, until: 03/04/2030 }]", 20, &["YYYY-MM-DD"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn rejects_indistinguishable_principals() {
    let ann = "{ actor: ann, secrets: { token: \"{{ env.ANN }}\" } }";
    for (other, fragments) in [
        ("{ actor: ann, secrets: { token: b } }", "same identity as the one on line 4"),
        ("{ actor: bob, secrets: { token: \"{{ env.ANN }}\" } }", "same credentials as the one on line 4"),
        ("{ actor: bob, name: ann, secrets: { token: b } }", "same name"),
        ("{ actor: \"{{ env.BOB }}\", secrets: { token: \"{{ env.BOB }}\" } }", "used as the slot `actor`"),
        ("{ secrets: { token: b } }", "no `actor`"),
    ] {
        assert_rejected(&build_listed_scenario(&[ann, other]), 5, &[fragments]);
    }
    let two = build_listed_scenario(&[ann, "{ actor: bob, secrets: { token: b } }"]);
    assert_rejected(&two.replace("{{ id }}", "{{ token }}"), 17, &["used as a slot", "`me.token`"]);
    assert_rejected(&two.replace("me.token", "env.TOKEN"), 5, &["same credentials"]);
    let only_write_identifies_caller = two.replace("me.token", "env.TOKEN").replace("POST /", "POST /{{ me.actor }}/");
    assert_rejected(&only_write_identifies_caller, 5, &["same credentials"]);
    assert_rejected(&build_listed_scenario(&[ann, "{ actor: bob }"]), 6, &["give every principal a `token`"]);
    assert_edits_rejected(&[
        ("{{ me.actor }}", "robot", 6, &["same credentials", "me.actor"]),
        ("{{ me.tenant }}", "acme", 6, &["same credentials", "me.tenant"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn redacts_literal_secrets_in_diagnostics() {
    let key = "key: \"{{ env.KEY }}\"";
    for (old, new) in [
        (key, "kye: SECRET"),
        (key, "key:SECRET"),
        (key, "key: [SECRET]"),
        (key, "key: \"SECRET"),
        (key, "key: *SECRET"),
        (key, "key: SECRET: x"),
        (key, "key: \"SECRET{{ nope }}\""),
        (key, "key: \"{{ env.UNSET | default('SECRET') ~ nope }}\""),
        (key, "key: SECRET\n    key: SECRET"),
        (key, "key: SECRET\n    algorithm: ES256"),
        (key, "key: |\n      -----BEGIN X-----\n     SECRET\n"),
        ("{{ env.AGENT_URL }}", "ftp://me:SECRET@example.com"),
        ("{{ env.AGENT_URL }}", "https://example.com/?api_key=SECRET"),
        (GET, "sql: { url: \"host=db password=SECRET\", query: \"{{ nope }}\" }"),
        (GET, "command: [get, --pin, SECRET, \"{{ nope }}\"]"),
        ("", "        headers:\n          X-Custom: SECRET {{ nope }}"),
        ("", "        json: { password: SECRET, a: \"{{ nope }}\" }"),
        ("", "operator: SECRET"),
        ("", "operator: { bearer: a,SECRET }"),
        ("{{ env.AGENT_URL }}", "https://example.com/?code=SECRET"),
        ("", "operator: { oauth2: { client_secret: SECRET } }"),
        ("", "operator: { headers: SECRET }"),
        ("", "operator: { bearer:SECRET }"),
        ("", "proxy: socks://me:SECRET@example.com"),
    ] {
        let message = expect_error(&edit_base(old, &new.replace("SECRET", SECRET))).to_string();
        println!("{message}\n");
        assert!(!message.contains("hunter2"), "{new}:\n{message}");
    }
    let account = format!("{{ actor: ann, secrets: {{ token: {SECRET} }} }}");
    assert_rejected(&build_listed_scenario(&[&account, &account]), 5, &["actor: ann", "token: ***"]);
}
