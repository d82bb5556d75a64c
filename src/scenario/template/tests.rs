use serde_json::{Value, json};

use super::*;
use crate::scenario::{Binding, Bindings, Fields, RenderContext};

fn get_test_env(name: &str) -> Option<String> {
    match name {
        "TOKEN" => Some("hunter2\n".into()),
        "PORT" => Some("8080".into()),
        "BLANK" => Some(" ".into()),
        _ => None,
    }
}

fn parse_template(text: &str) -> Template {
    Template::parse_with_env(text, &get_test_env).unwrap()
}

fn with_context<T>(masked: bool, render: impl FnOnce(RenderContext<'_>) -> T) -> T {
    let me = Fields::from_iter([("actor".to_owned(), json!("ann"))]);
    let mut bindings = Bindings::default();
    bindings.set("actor", "a/{{ env.TOKEN }}");
    bindings.set("id", 7);
    bindings.set("namespace", json!(["x y", "z"]));
    bindings.set("owner", json!({ "id": "o1" }));
    bindings.set("dots", Binding::Raw("../x".into()));
    bindings.set("absent", Binding::Absent);
    render(RenderContext {
        me: &me,
        bindings: &bindings,
        masks_secrets: masked,
    })
}

fn render_value(text: &str) -> Option<Value> {
    with_context(false, |context| {
        parse_template(text).render_value(context).unwrap()
    })
}

#[test]
fn renders_variables_and_expressions_with_their_types() {
    for (text, expected) in [
        ("", json!("")),
        ("{{id}}", json!(7)),
        ("#{{ id }}{{ absent }}", json!("#7")),
        ("{{ me.actor }}:{{ owner.id }}", json!("ann:o1")),
        ("{{ namespace.1 }}{{ namespace[0] }}", json!("zx y")),
        ("{{ env.TOKEN }}", json!("hunter2")),
        ("{{ env.PORT | int }}", json!(8080)),
        ("{{ env.UNSET | default('x') }}", json!("x")),
        ("{{ cursor | default(0) }}", json!(0)),
        ("{{ me.team | default('none') }}", json!("none")),
        ("{{ namespace | join('.') | upper }}", json!("X Y.Z")),
        ("{{ (me.actor ~ ':') | b64encode }}", json!("YW5uOg==")),
        ("{{ {'a': {'b': id}} | tojson }}", json!(r#"{"a":{"b":7}}"#)),
        ("{\"a\":{{ id }}}", json!("{\"a\":7}")),
        ("{{{ id }}}", json!("{7}")),
        ("{{ '{{' }}x{{ '}}' }}", json!("{{x}}")),
    ] {
        assert_eq!(render_value(text), Some(expected), "{text}");
    }
}

#[test]
fn does_not_parse_values_as_templates() {
    assert_eq!(
        render_value("{{ actor }}"),
        Some(json!("a/{{ env.TOKEN }}"))
    );
    assert_eq!(
        render_value("{{ actor ~ '' }}"),
        render_value("{{ actor }}")
    );
}

#[test]
fn omits_fields_of_absent_variables() {
    let parse_json = |text| JsonTemplate::from(parse_template(text));
    let items = vec![
        parse_json("{{ absent | upper }}"),
        JsonTemplate::Literal(json!(1)),
    ];
    let body = JsonTemplate::Object(vec![
        (parse_template("a"), parse_json("{{ cursor }}")),
        (parse_template("b"), JsonTemplate::List(items)),
        (parse_template("{{ id }}"), parse_json("x")),
    ]);
    let rendered = with_context(false, |context| body.render_value(context).unwrap());
    assert_eq!(rendered, Some(json!({ "b": [1], "7": "x" })));
}

#[test]
fn escapes_only_values() {
    let template = parse_template(
        "/{{ env.PORT }}/{{ namespace }}/{{ dots }}/{{ id | raw }}/{{ namespace[0] | urlencode }}",
    );
    let rendered = with_context(false, |context| {
        template.render_escaped(context, |text| format!("<{text}>").into())
    });
    assert_eq!(rendered.unwrap(), "/8080/<x y>/<z>/../x/7/x%20y");
}

#[test]
fn masks_values_derived_from_environment() {
    for (text, expected) in [
        ("Bearer {{ env.TOKEN }}", "Bearer ${TOKEN}"),
        ("{{ env.TOKEN | default('x') }}", "${TOKEN}"),
        ("{{ env.TOKEN | b64encode }}", "<made from ${TOKEN}>"),
        ("{{ me.actor ~ env.TOKEN }}", "<made from ${TOKEN}>"),
    ] {
        let template = parse_template(text);
        let rendered = with_context(true, |context| template.render_value(context).unwrap());
        assert_eq!(rendered, Some(json!(expected)));
        assert!(!format!("{template:?}").contains("hunter2"));
    }
}

#[test]
fn unbound_variable_is_a_render_error() {
    for text in ["{{ canary }}", "{{ me.token }}", "x{{ [canary] | join }}"] {
        let error = with_context(false, |context| {
            parse_template(text).render_text(context).unwrap_err()
        });
        assert!(error.0.contains("has no value"), "{error}");
    }
}

#[test]
fn reports_cause_of_parse_errors() {
    for (text, cause) in [
        ("{{ actor", "never closed"),
        ("{{ }}", "does not parse"),
        ("{{ env.UNSET }}", "UNSET is not set"),
        ("{{ env.BLANK | upper }}", "BLANK is empty"),
        ("{{ actor | uper }}", "unknown filter `uper`"),
        ("{% if a %}b{% endif %}", "not supported"),
    ] {
        let error = Template::parse_with_env(text, &get_test_env).unwrap_err();
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn now_is_rfc_3339() {
    let now = render_value("{{ now }}").unwrap();
    assert!(now.as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
}
