//! The metrics that a run publishes, and the alarms on them.

use std::process::Output;

use serde_json::{Value, json};

use crate::support::{Lab, Run, build_scopeleak_command, get_items};

const SCENARIO: &str = r#"version: 1
name: metered
principals: { generate: { tenants: 2, actors: 1, ids: uuid } }
auth:
  aws:
    role_arn: "{{ env.TENANT_ROLE_ARN }}"
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }
stores:
  turns:
    scope: actor
    settle: 200ms
    agentcore_memory: { memory_id: facts-0000000001, actor_id: "{{ tenant }}:{{ actor }}", holds: events }
cloudwatch: { namespace: ScopeLeak }
"#;
const TOPIC: &str = "arn:aws:sns:us-east-1:123456789012:pager";
const LEAK_FAULTS: &[&str] = &["aws-list-actors"];

fn build_run(scenario: &str, lab: &Lab) -> Run {
    Run::from_text(scenario).with_lab(lab).env(
        "TENANT_ROLE_ARN",
        "arn:aws:iam::123456789012:role/scopeleak-tenant",
    )
}

/// The value of each metric that the lab received, by name.
fn get_metrics(lab: &Lab) -> Value {
    let metrics = lab.get_json("/_lab/aws/metrics");
    let parse_metric = |metric: &Value| {
        assert_eq!(metric["namespace"], "ScopeLeak");
        assert_eq!(metric["dimensions"], json!({ "Scenario": "metered" }));
        (
            metric["name"].as_str().unwrap().to_owned(),
            metric["value"].clone(),
        )
    };
    get_items(&metrics).iter().map(parse_metric).collect()
}

/// The values of `Leaks` and `ConclusiveRuns`.
fn get_alarm_metrics(lab: &Lab) -> [Option<f64>; 2] {
    ["Leaks", "ConclusiveRuns"].map(|name| get_metrics(lab)[name].as_f64())
}

#[test]
fn publishes_zero_leaks_heartbeat_and_counts_for_complete_isolated_run() {
    let lab = Lab::start(&[]);
    let outcome = build_run(SCENARIO, &lab).finish();
    outcome.assert_exit(0);
    assert_eq!(get_alarm_metrics(&lab), [Some(0.0), Some(1.0)]);
    let (metrics, counts) = (get_metrics(&lab), &outcome.report["counts"]);
    for (metric, count) in [
        ("Checks", "held"),
        ("Inconclusive", "inconclusive"),
        ("DeniedProbes", "denied"),
        ("EmptyOwnerReads", "empty_owner_reads"),
    ] {
        assert_eq!(
            metrics[metric].as_f64().unwrap(),
            counts[count].as_f64().unwrap(),
            "{metric}"
        );
    }
    assert!(metrics["DeniedProbes"].as_f64() > Some(0.0));
    assert!(metrics["ReadLatency"].as_f64() > Some(0.0));
}

#[test]
fn filtered_run_publishes_leaks_but_no_zero_and_no_heartbeat() {
    let filter = ["--probe", "cross-read"];
    let cases: [(&[&str], &[&str], _, _); 3] = [
        (LEAK_FAULTS, &[], 1, [Some(1.0), Some(1.0)]),
        (LEAK_FAULTS, &filter, 1, [Some(1.0), Some(0.0)]),
        (&[], &filter, 0, [None, Some(0.0)]),
    ];
    for (faults, arguments, exit_code, expected) in cases {
        let lab = Lab::start(faults);
        build_run(SCENARIO, &lab)
            .args(arguments.iter().copied())
            .finish()
            .assert_exit(exit_code);
        assert_eq!(
            get_alarm_metrics(&lab),
            expected,
            "{faults:?} {arguments:?}"
        );
    }
}

#[test]
fn omits_leak_metric_for_inconclusive_run() {
    let lab = Lab::start(&[]);
    build_run(&SCENARIO.replace("userId", "wrongTag"), &lab)
        .finish()
        .assert_exit(3);
    assert_eq!(get_alarm_metrics(&lab), [None, Some(0.0)]);
    assert!(get_metrics(&lab)["Inconclusive"].as_f64() >= Some(1.0));
}

#[test]
fn does_not_count_accepted_finding() {
    let lab = Lab::start(LEAK_FAULTS);
    let accept = "accept: [{ probe: cross-read, store: turns, reason: known, until: 2999-01-01 }]";
    build_run(&format!("{SCENARIO}{accept}"), &lab)
        .finish()
        .assert_exit(0);
    assert_eq!(get_alarm_metrics(&lab), [Some(0.0), Some(1.0)]);
}

#[test]
fn exits_4_on_publish_failure_unless_run_found_leak() {
    for (faults, exit_code) in [(&[][..], 4), (LEAK_FAULTS, 1)] {
        let lab = Lab::start(faults);
        let outcome = build_run(SCENARIO, &lab)
            .env(
                "AWS_ENDPOINT_URL_CLOUDWATCH",
                format!("{}/_lab/aws/none", lab.url()),
            )
            .finish();
        let printed = outcome.assert_exit(exit_code).get_output();
        assert!(
            printed.contains("PutMetricData with status 404"),
            "{printed}"
        );
    }
}

#[test]
fn no_publish_and_emf_send_nothing_and_emf_line_has_declared_metrics() {
    let lab = Lab::start(&[]);
    build_run(SCENARIO, &lab)
        .args(["--no-publish"])
        .finish()
        .assert_exit(0);
    let outcome = build_run(SCENARIO, &lab).args(["--emf"]).finish();
    assert_eq!(get_metrics(&lab), json!({}));
    let line = outcome
        .assert_exit(0)
        .stdout
        .lines()
        .find(|line| line.contains("_aws"));
    let line: Value = serde_json::from_str(line.unwrap()).unwrap();
    let directive = &line["_aws"]["CloudWatchMetrics"][0];
    assert_eq!(directive["Dimensions"], json!([["Scenario"]]));
    assert_eq!(
        (&line["Scenario"], &line["Leaks"]),
        (&json!("metered"), &json!(0.0))
    );
    assert!(!get_items(&directive["Metrics"]).is_empty());
    for metric in get_items(&directive["Metrics"]) {
        assert!(
            line[metric["Name"].as_str().unwrap()].is_number(),
            "{metric}"
        );
    }
}

/// `scopeleak alarm`, with none of the scenario's variables set.
fn run_alarm(scenario: &str, arguments: &[&str], lab: Option<&Lab>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    let mut command = build_scopeleak_command();
    command.envs(lab.map(|lab| ("AWS_ENDPOINT_URL", lab.url())));
    command
        .arg("alarm")
        .arg(file.path())
        .args(arguments)
        .output()
        .unwrap()
}

#[test]
fn apply_creates_same_alarms_as_template() {
    let arguments = ["--every", "90s", "--sns-topic", TOPIC];
    let template: Value =
        serde_json::from_slice(&run_alarm(SCENARIO, &arguments, None).stdout).unwrap();
    let lab = Lab::start(&[]);
    let applied = run_alarm(
        SCENARIO,
        &[&arguments[..], &["--apply"]].concat(),
        Some(&lab),
    );
    assert!(applied.status.success(), "{applied:?}");
    let mut created = lab.get_json("/_lab/aws/alarms");
    for (index, name, period, missing_data_policy) in [
        (0, "HeartbeatAlarm", 120, "breaching"),
        (1, "LeakAlarm", 60, "ignore"),
    ] {
        let alarm = &mut created[index];
        assert_eq!(alarm["Threshold"], 1.0);
        alarm["Threshold"] = json!(1);
        assert_eq!(*alarm, template["Resources"][name]["Properties"]);
        assert_eq!(
            (&alarm["Period"], &alarm["TreatMissingData"]),
            (&json!(period), &json!(missing_data_policy))
        );
        assert_eq!(alarm["AlarmActions"], json!([TOPIC]));
    }
}

#[test]
fn escapes_scenario_name_in_terraform() {
    let scenario = SCENARIO.replace("metered", r#"'a "é" ${b}'"#);
    let output = run_alarm(&scenario, &["--format", "terraform"], None);
    let terraform = String::from_utf8_lossy(&output.stdout);
    assert!(
        terraform.contains(r#"{ Scenario = "a \"%C3%A9\" $${b}" }"#),
        "{output:?}"
    );
}

#[test]
fn alarm_reports_cause_of_each_error() {
    let without_cloudwatch = SCENARIO.replace("cloudwatch: { namespace: ScopeLeak }", "");
    let cases: [(&str, &[&str], _, _); 4] = [
        (&without_cloudwatch, &[], 2, "add `cloudwatch:"),
        (SCENARIO, &["--every", "3d"], 2, "1m to 48h"),
        (SCENARIO, &["--sns-topic", "pager"], 2, "arn:aws:sns:"),
        (
            SCENARIO,
            &["--apply"],
            4,
            "did not respond to PutMetricAlarm",
        ),
    ];
    for (scenario, arguments, exit_code, cause) in cases {
        let output = run_alarm(scenario, arguments, None);
        assert_eq!(output.status.code(), Some(exit_code), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}
