//! `discover`, and then `run` with no edit.

mod api;

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::api::Api;
use crate::support::{Lab, SIGNING_KEY, build_scopeleak_command};

const ACCOUNTS: &str = r#"version: 1
base_url: "{{ env.AGENT_URL }}"
principals:
  - { tenant: acme, actor: alice }
  - { tenant: acme, actor: bob }
  - { tenant: globex, actor: carol }
  - { tenant: globex, actor: dave }
auth: { bearer: "{{ me.tenant }}.{{ me.actor }}" }
"#;
/// Leaves one collection, for the tests that need no more.
const ONLY_PAGES: &str = "exclude: [/folders/*, /files/*, /chats/*, /posts/*]\n";

/// A directory with an accounts file, in which commands run against one target.
struct Project {
    directory: TempDir,
    url: String,
}

impl Project {
    fn new(url: &str, accounts: &str) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("accounts.yaml"), accounts).unwrap();
        Self {
            directory,
            url: url.into(),
        }
    }

    /// Returns stdout followed by stderr.
    #[track_caller]
    fn run_command(&self, line: &str, expected_code: i32) -> String {
        let output = build_scopeleak_command()
            .current_dir(self.directory.path())
            .envs([
                ("AGENT_URL", self.url.as_str()),
                ("TEST_SIGNING_KEY", SIGNING_KEY),
            ])
            .args(line.replace("$URL", &self.url).split(' '))
            .args(["--rate", "5000"])
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let scenario = fs::read_to_string(self.directory.path().join("scenario.yaml"));
        assert_eq!(
            output.status.code(),
            Some(expected_code),
            "{printed}\n{}",
            scenario.unwrap_or_default()
        );
        printed
    }

    #[track_caller]
    fn discover(&self, expected_code: i32) -> String {
        self.run_command(
            "discover accounts.yaml --openapi $URL/openapi.yaml",
            expected_code,
        )
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    fn read_scenario(&self) -> Value {
        serde_saphyr::from_str(&self.read_file("scenario.yaml")).unwrap()
    }

    /// Returns each leaking case of the run in `out`, as `store/path`.
    fn list_leaks(&self) -> BTreeSet<String> {
        let report: Value = serde_json::from_str(&self.read_file("out/report.json")).unwrap();
        let cases = report["cases"].as_array().unwrap().iter();
        (cases.filter(|case| case["status"] == "leak"))
            .map(|case| format!("{}/{}", case["store"], case["path"]).replace('"', ""))
            .collect()
    }
}

fn list_keys(value: &Value) -> Vec<&str> {
    value
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[test]
fn discovers_nested_stores_and_passes_on_correct_api() {
    let api = Api::start(&[]);
    let project = Project::new(&api.stub.url, ACCOUNTS);
    let printed = project.discover(0);
    api.assert_unharmed();
    assert!(
        printed.contains("notes: no operation removes what it creates"),
        "{printed}"
    );
    assert!(
        printed.contains("posts: the document declares its reads public"),
        "{printed}"
    );

    let (text, scenario) = (project.read_file("scenario.yaml"), project.read_scenario());
    let stores = &scenario["stores"];
    assert_eq!(scenario["openapi"], "{{ env.AGENT_URL }}/openapi.yaml");
    assert_eq!(
        list_keys(stores),
        ["chats", "messages", "folders", "pages", "files"],
        "{text}"
    );
    assert!(text.contains("scope: tenant # REVIEW"), "{text}");
    assert_eq!(
        (&stores["pages"]["scope"], &stores["files"]["scope"]),
        (&json!("tenant"), &json!("actor"))
    );
    assert_eq!(stores["pages"]["write"]["json"]["format"], "plain");
    let files = &stores["files"];
    assert_eq!(files["parent"], "folders");
    assert_eq!(files["write"]["json"]["name"], "{{ marker }}");
    assert_eq!(files["read"]["list-2"]["next"], "$.nextPageToken", "{text}");
    assert_eq!(files["read"]["speech"]["opaque"], true, "{text}");
    assert_eq!(files["update"]["http"], "PATCH /files/{{ id }}");
    assert_eq!(
        list_keys(&files["mutations"]),
        ["bulk-delete", "rename", "move"],
        "{text}"
    );
    assert_eq!(stores["messages"]["read"]["ask"]["model"], true, "{text}");
    assert_eq!(
        stores["messages"]["references"]["attach-files"]["from"], "files",
        "{text}"
    );

    project.run_command("run scenario.yaml --out out", 0);
    api.assert_unharmed();
}

#[test]
fn finds_faults_that_were_present_during_discovery() {
    let api = Api::start(&[
        "speech",
        "rename",
        "move",
        "copy",
        "attachments",
        "bulk-delete",
    ]);
    let project = Project::new(&api.stub.url, ACCOUNTS);
    project.discover(0);
    project.run_command(
        "run scenario.yaml --out out --store files --store messages",
        1,
    );
    let expected = [
        "files/bulk-delete",
        "files/copy",
        "files/move",
        "files/rename",
        "files/speech",
        "messages/attach-files",
    ];
    let leaks = project.list_leaks();
    for path in expected {
        assert!(leaks.contains(path), "{path} is not in {leaks:?}");
    }
    api.assert_unharmed();
}

#[test]
fn never_learns_leak_across_tenants_as_intended() {
    let api = Api::start(&["everything"]);
    let project = Project::new(&api.stub.url, &format!("{ACCOUNTS}{ONLY_PAGES}"));
    let printed = project.discover(0);
    assert!(
        printed.contains("another account: pages/list, pages/get"),
        "{printed}"
    );
    assert_eq!(project.read_scenario()["stores"]["pages"]["scope"], "actor");
    project.run_command("run scenario.yaml --out out --probe cross-read", 1);
}

#[test]
fn writes_nothing_to_account_with_existing_data() {
    let api = Api::start(&[]);
    let page = json!({ "text": "Minutes of the board meeting" });
    api.state
        .lock()
        .unwrap()
        .insert_object("pages", "globex.dave", "", page);
    let printed = Project::new(&api.stub.url, ACCOUNTS).discover(3);
    assert!(
        printed.contains("globex/carol holds records in `pages`"),
        "{printed}"
    );
    assert!(
        api.stub
            .get_requests()
            .iter()
            .all(|request| request.method == "GET")
    );

    let accounts = ACCOUNTS.replace("actor: ", "existing_data: allow, actor: ") + ONLY_PAGES;
    let project = Project::new(&api.stub.url, &accounts);
    project.discover(0);
    assert!(!project.read_file("scenario.yaml").contains("Minutes"));
    assert_eq!(api.state.lock().unwrap().objects.len(), 1);
}

#[test]
fn dry_run_only_fetches_document() {
    let api = Api::start(&[]);
    let project = Project::new(&api.stub.url, &format!("{ACCOUNTS}exclude: GET /pages\n"));
    let printed = project.run_command(
        "discover accounts.yaml --openapi $URL/openapi.yaml --dry-run",
        0,
    );
    let find_heading = |route: &str| {
        let mut sections = printed.split("\n\n");
        let section = sections.find(|section| section.lines().any(|line| line.trim() == route));
        section.unwrap().split(" (").next().unwrap()
    };
    assert_eq!(
        find_heading("POST /files/{file_id}/copy"),
        "May call, for `files`"
    );
    assert_eq!(find_heading("GET /logout"), "Leaves alone: may log out");
    assert_eq!(
        find_heading("GET /pages"),
        "Leaves alone: matches `exclude`"
    );
    assert_eq!(
        find_heading("POST /notes"),
        "Leaves alone: no operation removes what it creates"
    );
    assert_eq!(api.stub.get_requests().len(), 1);
    assert_eq!(fs::read_dir(project.directory.path()).unwrap().count(), 1);
}

#[test]
fn cleanup_removes_what_discovery_could_not() {
    let api = Api::start(&[]);
    api.state.lock().unwrap().refuses_deletes = true;
    let project = Project::new(&api.stub.url, &format!("{ACCOUNTS}{ONLY_PAGES}"));
    let printed = project.discover(3);
    assert!(printed.contains("Not removed: 1 in pages"), "{printed}");
    assert_eq!(api.state.lock().unwrap().objects.len(), 1);

    api.state.lock().unwrap().refuses_deletes = false;
    let command = printed
        .lines()
        .find_map(|line| line.strip_prefix("To try again: scopeleak "));
    project.run_command(command.unwrap(), 0);
    api.assert_unharmed();
}

#[test]
fn discovers_from_har_file_without_its_values() {
    let api = Api::start(&[]);
    let project = Project::new(&api.stub.url, ACCOUNTS);
    let entries = [("POST", "/pages"), ("GET", "/pages"), ("DELETE", "/pages/8841")].map(|(method, path)| {
        json!({ "request": {
            "method": method,
            "url": format!("{}{path}", api.stub.url),
            "headers": [{ "name": "Authorization", "value": "Bearer recorded-token" }],
            "postData": (method == "POST").then(|| json!({ "text": r#"{"text":"recorded text"}"# })),
        } })
    });
    let file = json!({ "log": { "entries": entries } }).to_string();
    fs::write(project.directory.path().join("session.har"), file).unwrap();
    project.run_command("discover accounts.yaml --har session.har", 0);
    assert_eq!(
        project.read_scenario()["stores"]["pages"]["delete"]["http"],
        "DELETE /pages/{{ id }}"
    );
    let sent = format!("{:?}", api.stub.get_requests()) + &project.read_file("scenario.yaml");
    assert!(!sent.contains("recorded") && !sent.contains("/8841"));
    api.assert_unharmed();
}

#[test]
fn discovers_lab_without_hazardous_calls() {
    let lab = Lab::start(&["content-unchecked"]);
    let scenario = include_str!("../../../scenarios/lab-api.yaml");
    let project = Project::new(lab.url(), scenario.split_once("\nstores:").unwrap().0);
    project.run_command("discover accounts.yaml", 0);
    project.run_command(
        "run scenario.yaml --out out --store documents --probe object-swap",
        1,
    );
    assert_eq!(Vec::from_iter(project.list_leaks()), ["documents/content"]);
    assert_eq!(lab.get_json("/_lab/audit/hazardous-calls"), json!([]));
    lab.assert_nothing_left();
    lab.assert_decoys_intact();
}

#[test]
fn explains_invalid_arguments() {
    let url = "http://127.0.0.1:0";
    for (accounts, arguments, cause) in [
        (ACCOUNTS.to_owned(), "", "add --openapi or --har"),
        (
            ACCOUNTS.to_owned(),
            " --openapi accounts.yaml",
            "not an OpenAPI 3 document",
        ),
        (
            ACCOUNTS.to_owned(),
            " --har absent.har",
            "cannot read absent.har",
        ),
        (
            ACCOUNTS.to_owned(),
            " --har absent.har --out accounts.yaml",
            "exists already",
        ),
        (
            format!("{ACCOUNTS}stores: {{ notes: {{}} }}"),
            "",
            "the file has `stores`",
        ),
    ] {
        let printed = Project::new(url, &accounts)
            .run_command(&format!("discover accounts.yaml{arguments}"), 2);
        assert!(printed.contains(cause), "{printed}");
    }
}
