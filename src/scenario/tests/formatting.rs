//! Encodings, line endings, YAML syntax variants and size limits.

use crate::scenario::{Action, Principals, Scenario, Template};
use serde_json::{Value, json};

use super::{BASE, build_listed_scenario, edit_base, expect_error, get_test_env, load_scenario};

/// Formats the fields that `BASE` sets, excluding line numbers, for comparison.
fn summarize_scenario(scenario: &Scenario) -> String {
    let store = &scenario.stores[0];
    let jwt = scenario.auth.as_ref().unwrap().jwt.as_ref().unwrap();
    let format_template = |template: &Template| template.to_pattern(|variables| variables.concat());
    let texts: Vec<_> = (store
        .iter_requests()
        .flat_map(|request| request.list_templates()))
    .chain([&jwt.key])
    .map(format_template)
    .collect();
    let steps: Vec<_> = store
        .iter_requests()
        .map(|request| &request.steps)
        .collect();
    format!(
        "{} {:?} {:?} {texts:?} {steps:?}",
        scenario.name, scenario.allowed_hosts, store.scope
    )
}

#[test]
fn formatting_does_not_change_loaded_scenario() {
    let expected = summarize_scenario(&load_scenario(BASE));
    let json: Value = serde_saphyr::from_str(BASE).unwrap();
    let merged = edit_base("      http: POST /memories\n", "      <<: *post\n");
    for text in [
        BASE.replace('\n', "\r\n"),
        BASE.replace('\n', "\r"),
        format!("\u{feff}{BASE}"),
        format!("\u{feff}{json}"),
        format!("---\n{BASE}...\n"),
        BASE.replace('\n', "  # é\n\n"),
        BASE.replace("  ", "    "),
        BASE.replace("{{ ", "{{").replace(" }}", "}}"),
        BASE.replace("version: 1", "version: \"1\""),
        BASE.replace("http: POST", "http: >\n        POST"),
        BASE.trim_end().to_owned(),
        format!("{BASE}sinks:\naccept:\n"),
        format!("x-shared: &post {{ http: POST /memories, json: other }}\n{merged}"),
        format!("{json:#}").replace("  ", "\t"),
        json.to_string(),
    ] {
        assert_eq!(
            summarize_scenario(&load_scenario(&text)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn ignores_whitespace_and_trailing_slash_in_environment() {
    let get_padded_env = |name: &str| {
        let slash = if name.ends_with("URL") { "/" } else { "" };
        get_test_env(name).map(|value| format!(" {value}{slash}\r\n"))
    };
    let scenario = Scenario::parse(BASE, "scenario.yaml", &get_padded_env).unwrap();
    assert_eq!(
        summarize_scenario(&scenario),
        summarize_scenario(&load_scenario(BASE))
    );
}

#[test]
fn preserves_source_text_of_ids() {
    for (source_text, id) in [
        ("42", json!(42)),
        ("\"42\"", json!("42")),
        ("007", json!("007")),
        ("012345678901", json!("012345678901")),
        ("1.10", json!("1.10")),
        ("12e3", json!("12e3")),
        ("0x1F", json!("0x1F")),
        ("1_000", json!("1_000")),
        (
            "123456789012345678901234567890",
            json!("123456789012345678901234567890"),
        ),
        ("no", json!("no")),
        ("2030-01-01", json!("2030-01-01")),
        ("김민수", json!("김민수")),
    ] {
        let second =
            format!("{{ actor: {source_text}, secrets: {{ token: b, pin: {source_text} }} }}");
        let scenario = load_scenario(&build_listed_scenario(&[
            "{ actor: é, secrets: { token: a } }",
            &second,
        ]));
        let Principals::Listed(principals) = &scenario.principals else {
            panic!("expected listed principals");
        };
        assert_eq!(principals[1].slots["actor"], id);
        assert_eq!(principals[1].secrets["pin"], source_text.trim_matches('"'));
    }
}

#[test]
fn preserves_source_text_of_names_and_query_values() {
    let text = edit_base("", "        query: { v: 2.10, on: off }");
    let scenario = load_scenario(
        &text
            .replace("  memories:", "  no:")
            .replace("get:", "조회:")
            .replace("base\n", "2024\n"),
    );
    let store = &scenario.stores[0];
    assert_eq!(
        [&scenario.name, &store.name, &store.read_paths[0].name],
        ["2024", "no", "조회"]
    );
    let Action::Http(http) = &store.read_paths[0].request.steps[0].action else {
        panic!("expected an HTTP action");
    };
    let query = format!("{:?}", http.endpoint.query);
    assert!(
        query.contains(r#""2.10""#) && query.contains(r#""on""#) && query.contains(r#""off""#),
        "{query}"
    );
}

#[test]
fn reports_line_of_tabs_duplicate_keys_and_curly_quotes() {
    for (text, line, cause) in [
        (edit_base("    scope", "\tscope"), 12, "tab"),
        (
            edit_base("    scope", "\tscope").replace('\n', "\r\n"),
            12,
            "tab",
        ),
        (
            edit_base("    scope", "\tscope").replace('\n', "\r"),
            12,
            "tab",
        ),
        (
            edit_base("", "      get: { http: GET /x }"),
            20,
            "`get` is given twice",
        ),
        (format!("```yaml\n{BASE}```\n"), 1, "Markdown fence"),
        (edit_base("", "name: again"), 20, "`name` is given twice"),
        (edit_base("\"$.id\"", "“$.id”"), 16, "curly quotes"),
        (
            edit_base("\"{{ canary }}\"", "“{{ canary }}”"),
            15,
            "curly quotes",
        ),
        (
            edit_base("\"{{ env.KEY }}\"", "“{{ env.KEY }}”"),
            7,
            "curly quotes",
        ),
        (
            edit_base("", "---\nname: second"),
            21,
            "more than one document",
        ),
    ] {
        let error = expect_error(&text);
        assert_eq!(error.line, Some(line), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn reports_why_file_is_not_a_scenario() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s.yaml");
    let utf16: Vec<u8> = format!("\u{feff}{BASE}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (bytes, cause) in [
        (utf16, "save it as UTF-8"),
        (Vec::new(), "contains no scenario"),
        (b"# soon\n".to_vec(), "contains no scenario"),
        (b"- a\n".to_vec(), "expected a mapping"),
        (vec![b'#'; 5 << 20], "the limit is 4 MiB"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        let error = Scenario::load(&path).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains("s.yaml"), "{error}");
    }
    let error = Scenario::load(directory.path()).err().unwrap().to_string();
    assert!(error.contains("cannot read"), "{error}");
}

#[test]
fn rejects_alias_bombs_and_deep_nesting() {
    let mut bomb = "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n".to_owned();
    for level in 1..12 {
        let below = format!("*a{}, ", level - 1).repeat(9);
        bomb += &format!("x-{level}: &a{level} [{below}]\n");
    }
    let wide = format!(
        "x-0: &a {}\nx-1: [{}]\n",
        "a".repeat(1 << 20),
        "*a, ".repeat(1000)
    );
    let deep = format!("x-deep: {}{}\n", "[".repeat(200), "]".repeat(200));
    for head in [bomb, wide, deep] {
        let error = expect_error(&(head + BASE));
        assert!(error.message.contains("too large"), "{}", error.message);
    }
}

#[test]
fn rejects_expressions_with_unbounded_output() {
    let doubling = format!("|replace('a','{}')", "a".repeat(40)).repeat(8);
    for expression in [
        format!("'a'{doubling}"),
        format!("'a'{}", "|list|string".repeat(40)),
        format!("id{}", ".a".repeat(100_000)),
        "'a' * 99999999".into(),
        "'%999999999s' % 'a'".into(),
    ] {
        expect_error(&edit_base("{{ id }}", &format!("{{{{ {expression} }}}}")));
    }
}
