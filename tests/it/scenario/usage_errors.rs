//! An invalid scenario is a usage error, with exit code 2.

use super::SECRET;
use crate::support::Run;

const BASE: &str = include_str!("../../../src/scenario/tests/base.yaml");

#[test]
#[rustfmt::skip]
fn plan_and_run_exit_2_for_unbound_variable() {
    for (keys, expected_cause) in [
        ("reference: { http: 'POST /links/{{ owner.session }}' }", "the store has no sessions"),
        ("reference: { http: 'POST /links/{{ owner.key.name }}' }", "`owner.key` is text"),
        ("grant: { http: 'PUT /shares/{{ id }}/{{ peer.id }}' }", "`peer.id` has no value"),
        ("grant: { http: 'PUT /shares/{{ id }}/{{ peer.session }}' }", "`peer.session` has no value"),
        ("erase: { http: 'DELETE /all/{{ namespace }}' }\n    namespace: '{{ session }}'", "does not use `session`"),
        ("erase: { http: 'DELETE {{ cursor | raw }}' }", "no value on the first page"),
    ] {
        let prepare_run = || {
            Run::from_text(format!("{BASE}    {keys}\n"))
                .env("KEY", "a-test-key-that-is-long-enough-to-use")
                .env("AGENT_URL", "http://127.0.0.1:0")
        };
        for outcome in [prepare_run().plan(), prepare_run().finish()] {
            let output = outcome.assert_exit(2).get_output();
            assert!(output.contains("scenario.yaml:20:"), "{output}");
            assert!(output.contains(expected_cause), "{output}");
        }
    }
}

#[test]
fn invalid_scenario_exits_2_before_any_request() {
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome = Run::from_text(BASE.replace("{{ id }}", "{{ idd }}"))
        .env(
            "AGENT_URL",
            format!("http://{}", target.local_addr().unwrap()),
        )
        .env("KEY", SECRET)
        .finish();
    let message = &outcome.assert_exit(2).stderr;
    assert!(
        message.starts_with("error: unknown variable `idd`"),
        "{message}"
    );
    target.set_nonblocking(true).unwrap();
    assert!(target.accept().is_err());
}
