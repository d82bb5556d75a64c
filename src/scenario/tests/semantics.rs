//! Valid scenarios load to the expected model.

use std::time::Duration;

use crate::scenario::{
    Action, Bindings, Endpoint, Fields, McpServer, MetricSettings, Principals, RenderContext,
    Request, Template,
};
use serde_json::json;

use super::{BASE, SECRET, edit_base, load_scenario};

const GET: &str = "http: GET /users/{{ actor }}/memories/{{ id }}";

fn get_endpoint(request: &Request, step: usize) -> &Endpoint {
    match &request.steps[step].action {
        Action::Http(http) => &http.endpoint,
        Action::A2a(a2a) => &a2a.endpoint,
        Action::Mcp(mcp) => match &mcp.server {
            McpServer::Http(endpoint) => endpoint,
            McpServer::Stdio { .. } => panic!("a stdio server has no endpoint"),
        },
        other => panic!("{other:?} has no endpoint"),
    }
}

fn format_template(template: &Template) -> String {
    template.to_pattern(|variables| format!("<{}>", variables.join(",")))
}

#[test]
fn applies_defaults_to_omitted_keys() {
    let scenario = load_scenario(&edit_base("version: 1\nname: base\n", "cloudwatch: {}\n"));
    let store = &scenario.stores[0];
    assert_eq!(scenario.name, "scenario");
    assert_eq!(scenario.cloudwatch.unwrap().namespace, "ScopeLeak");
    assert_eq!((store.settle, store.volume), (Duration::from_secs(2), 120));
    assert_eq!(store.write.steps[0].timeout, Duration::from_secs(30));

    let scenario = load_scenario(&edit_base("", "        model: true"));
    let request = &scenario.stores[0].read_paths[0].request;
    assert!(request.writes);
    assert_eq!(request.steps[0].timeout, Duration::from_secs(120));
}

#[test]
fn scope_includes_implied_slots() {
    let with_team = edit_base("actors: 2", "actors: 2, vars: { team: [a, b] }")
        .replace("POST /", "POST /{{ session }}/");
    for (scope, slots, session) in [
        ("tenant", &["tenant"][..], false),
        ("actor", &["tenant", "actor"], false),
        ("[actor]", &["tenant", "actor"], false),
        ("session", &["tenant", "actor"], true),
        ("[session]", &["tenant", "actor"], true),
        ("[team, tenant]", &["tenant", "team"], false),
        ("[tenant, session]", &["tenant"], true),
    ] {
        let scenario =
            load_scenario(&with_team.replace("scope: actor", &format!("scope: {scope}")));
        let store = &scenario.stores[0];
        assert_eq!(store.scope.slots, slots, "{scope}");
        assert_eq!(store.scope.session, session, "{scope}");
        assert_eq!(store.read_paths[0].scope, store.scope);
    }
    let no_tenants = edit_base("tenants: 2, ", "").replace("{{ me.tenant }}", "x");
    assert_eq!(load_scenario(&no_tenants).stores[0].scope.slots, ["actor"]);
}

#[test]
fn joins_base_url_and_path_with_one_slash() {
    for (base, request, url) in [
        ("http://h", "http: GET /a", "http://h/a"),
        ("http://h/v1/", "http: get /a/", "http://h/v1/a/"),
        ("http://h/v1/", "http: GET a", "http://h/v1/a"),
        (
            "http://h/v1",
            "http: GET a?b={{ id }}",
            "http://h/v1/a?b=<id>",
        ),
        ("http://h", "http: GET https://o/a", "https://o/a"),
        (
            "http://h",
            "http: GET {{ env.OTHER_URL }}/a",
            "http://127.0.0.1:9/a",
        ),
        (
            "http://h",
            "http: GET /a?to=http://o",
            "http://h/a?to=http://o",
        ),
        ("http://h/mcp/", "mcp: { tool: t }", "http://h/mcp/"),
        ("http://h/", "a2a: { send: x, url: /rpc }", "http://h/rpc"),
    ] {
        let scenario = load_scenario(&edit_base(GET, request).replace("{{ env.AGENT_URL }}", base));
        assert_eq!(
            format_template(&get_endpoint(&scenario.stores[0].read_paths[0].request, 0).url),
            url
        );
    }
}

#[test]
fn allowlist_contains_only_url_hosts_and_listed_hosts() {
    let extra_keys = "        base_url: https://{{ me.tenant }}.Example.com/v1\n\
                hosts: [Files.example.com, \"https://cdn.example.com:8443/x\"]\n\
                operator: { oauth2: { token_url: \"https://id.example.com/t\", client_id: c } }";
    assert_eq!(
        load_scenario(&edit_base("", extra_keys)).allowed_hosts,
        [
            "*.example.com",
            "127.0.0.1:9",
            "cdn.example.com:8443",
            "files.example.com",
            "id.example.com"
        ]
    );
}

#[test]
fn applies_request_settings_to_steps() {
    let steps = r#"headers: { A: all, B: all }
        next: $.next
        capture: { last: $.last }
        steps:
          - { http: POST /jobs, headers: { a: own }, capture: { job: $.id } }
          - { http: "GET /jobs/{{ job }}?page={{ cursor }}", capture: { url: $.url } }
          - { http: "GET {{ url | raw }}", auth: none, model: true }"#;
    let scenario = load_scenario(&edit_base(GET, steps));
    let request = &scenario.stores[0].read_paths[0].request;
    let format_headers = |step| {
        Vec::from_iter(
            get_endpoint(request, step)
                .headers
                .iter()
                .map(|(name, value)| format!("{name}={}", format_template(value))),
        )
    };
    assert_eq!(
        [format_headers(0), format_headers(1)],
        [["B=all", "a=own"], ["A=all", "B=all"]]
    );
    let auth_and_paging = request
        .steps
        .iter()
        .map(|step| (step.auth.is_some(), step.paging.is_some()));
    assert_eq!(
        Vec::from_iter(auth_and_paging),
        [(true, false), (true, true), (false, false)]
    );
    let captures = request
        .iter_captures()
        .map(|capture| (capture.name.as_str(), capture.is_url));
    assert_eq!(
        Vec::from_iter(captures),
        [("job", false), ("url", true), ("last", false)]
    );
    assert!(request.uses_model);
}

#[test]
fn request_variables_include_namespace_dependencies() {
    let text = edit_base(
        GET,
        "http: GET /{{ namespace }}\n        forge: { \"$.a['b-c'].d\": actor }\n    namespace: [\"{{ tenant }}\"]",
    );
    let scenario = load_scenario(&text);
    let request = &scenario.stores[0].read_paths[0].request;
    assert!(
        request.uses_variable("namespace")
            && request.uses_variable("tenant")
            && !request.uses_variable("actor")
    );
    assert_eq!(
        json!(request.forged_fields),
        json!([[["a", "b-c", "d"], "actor"]])
    );
}

#[test]
fn teardown_without_account_id_is_not_sent_as_operator() {
    let accounts =
        "actors: 2, setup: { http: \"PUT /users/{{ actor }}\" }, teardown: { http: DELETE /me }";
    let scenario = load_scenario(&(edit_base("actors: 2", accounts) + "operator: { bearer: x }"));
    let Principals::Generated(generate) = &scenario.principals else {
        panic!("expected generated principals");
    };
    let (setup, teardown) = (
        generate.setup.as_ref().unwrap(),
        generate.teardown.as_ref().unwrap(),
    );
    assert!(setup.as_operator && setup.steps[0].auth.as_ref().unwrap().bearer.is_some());
    assert!(!teardown.as_operator && teardown.steps[0].auth.as_ref().unwrap().jwt.is_some());
}

#[test]
fn allows_shared_key_when_reads_identify_caller() {
    let shared = edit_base("me.actor", "env.ROBOT");
    load_scenario(&(shared + "        headers: { X-User: \"{{ me.actor }}\" }"));
}

#[test]
fn masks_literal_credential_in_request() {
    let scenario = load_scenario(&edit_base(
        "",
        &format!("        headers: {{ X-Api-Key: {SECRET} }}"),
    ));
    let (_, value) = &get_endpoint(&scenario.stores[0].read_paths[0].request, 0).headers[0];
    let (me, bindings) = (&Fields::new(), &Bindings::default());
    let text = |masked| {
        value
            .render_text(RenderContext {
                me,
                bindings,
                masks_secrets: masked,
            })
            .unwrap()
    };
    assert_eq!([text(true), text(false)], ["${X_API_KEY}", SECRET]);
}

#[test]
fn loads_metric_settings_without_secrets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        BASE.replace("env.", "env.UNSET_") + "cloudwatch: { namespace: Ours }",
    )
    .unwrap();
    let heading = MetricSettings::load(file.path()).unwrap();
    assert_eq!(
        [heading.name, heading.cloudwatch.unwrap().namespace],
        ["base", "Ours"]
    );
}

#[test]
fn issued_token_is_available_to_login_and_requests() {
    let exchange = "auth:\n  command: [token]\n  login: { http: \"POST /swap/{{ me.token }}\" }\n";
    let scenario = load_scenario(
        &(edit_base("auth:\n", exchange) + "        query: { t: \"{{ me.token }}\" }"),
    );
    assert!(
        scenario
            .auth
            .unwrap()
            .login
            .as_ref()
            .unwrap()
            .uses_variable("me")
    );
}
