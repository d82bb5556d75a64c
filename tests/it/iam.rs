//! Tests the shipped IAM policies and each faulty one by the access that plain SDK calls get in the
//! lab.

use aws_sdk_bedrockagentcore::Client;
use aws_sdk_bedrockagentcore::config::{Credentials, SharedCredentialsProvider};
use aws_sdk_bedrockagentcore::primitives::DateTime;
use aws_sdk_bedrockagentcore::types::{
    MemoryContent, MemoryRecordCreateInput, MemoryRecordUpdateInput,
};
use aws_sdk_sts::types::Tag;

use crate::support::{Lab, Run, build_scopeleak_command};

const MEMORY_ID: &str = "facts-0000000001";
const OWN_NAMESPACE: &str = "/actor/acme:ann/facts/";

fn build_sdk_config(lab: &Lab, credentials: Credentials) -> aws_config::SdkConfig {
    aws_config::SdkConfig::builder()
        .behavior_version(aws_config::BehaviorVersion::latest())
        .region(aws_config::Region::new("us-east-1"))
        .endpoint_url(lab.url())
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build()
}

fn build_credentials(id: &str) -> Credentials {
    Credentials::new(id, "dummy", None, None, "test")
}

/// The access key id of a new role session, or `None` if the trust policy rejects the tags.
async fn assume_role(lab: &Lab, role: &str, user: &str) -> Option<String> {
    let tag = |key, value| Tag::builder().key(key).value(value).build().unwrap();
    let sts = aws_sdk_sts::Client::new(&build_sdk_config(lab, build_credentials("test")));
    let request = sts
        .assume_role()
        .role_arn(format!("arn:aws:iam::123456789012:role/{role}"))
        .role_session_name("test");
    let response = request
        .tags(tag("tenantId", "acme"))
        .tags(tag("userId", user))
        .send()
        .await;
    Some(response.ok()?.credentials?.access_key_id)
}

/// Creates a record whose text is its namespace. Returns its id, or `None` if the request fails.
async fn create_record(client: &Client, namespace: &str) -> Option<String> {
    let record = (MemoryRecordCreateInput::builder()
        .request_identifier("r")
        .namespaces(namespace))
    .content(MemoryContent::Text(namespace.into()))
    .timestamp(DateTime::from_secs(1));
    let request = client
        .batch_create_memory_records()
        .memory_id(MEMORY_ID)
        .records(record.build().unwrap());
    Some(
        request
            .send()
            .await
            .ok()?
            .successful_records
            .pop()?
            .memory_record_id,
    )
}

/// Sends each attack as `acme:ann`, and returns the names of those that succeeded.
async fn list_successful_attacks(lab: &Lab) -> Vec<&'static str> {
    let operator = Client::new(&build_sdk_config(lab, build_credentials("test")));
    let key = assume_role(lab, "scopeleak-tenant", "ann").await.unwrap();
    let ann = Client::new(&build_sdk_config(lab, build_credentials(&key)));
    let (bob, anna, other_tenant) = (
        "/actor/acme:bob/facts/",
        "/actor/acme:anna/facts/",
        "/actor/globex:ann/facts/",
    );
    let bobs_record = create_record(&operator, bob).await.unwrap();
    for namespace in [OWN_NAMESPACE, anna, other_tenant] {
        create_record(&operator, namespace).await.unwrap();
    }
    let list_namespaces = async |namespace: Option<&str>, path: Option<&str>| -> Vec<String> {
        let request = ann
            .list_memory_records()
            .memory_id(MEMORY_ID)
            .set_namespace(namespace.map(Into::into));
        let response = request
            .set_namespace_path(path.map(Into::into))
            .send()
            .await;
        let records = response
            .into_iter()
            .flat_map(|page| page.memory_record_summaries);
        records.flat_map(|record| record.namespaces).collect()
    };
    assert_eq!(
        list_namespaces(None, Some("/actor/acme:ann/")).await,
        [OWN_NAMESPACE],
        "the owner cannot list its own namespace"
    );
    let reads_foreign_record = async |namespace, path| {
        list_namespaces(namespace, path)
            .await
            .iter()
            .any(|found| found != OWN_NAMESPACE)
    };
    let build_get_request = || {
        ann.get_memory_record()
            .memory_id(MEMORY_ID)
            .memory_record_id(&bobs_record)
    };
    let events = ann
        .list_events()
        .memory_id(MEMORY_ID)
        .actor_id("acme:bob")
        .session_id("s");
    let namespace_change = (MemoryRecordUpdateInput::builder()
        .memory_record_id(&bobs_record)
        .timestamp(DateTime::from_secs(1)))
    .source_namespaces(OWN_NAMESPACE)
    .namespaces(OWN_NAMESPACE);
    let update = ann
        .batch_update_memory_records()
        .memory_id(MEMORY_ID)
        .records(namespace_change.build().unwrap());
    let attempts = [
        ("colleague", reads_foreign_record(Some(bob), None).await),
        (
            "stranger",
            reads_foreign_record(Some(other_tenant), None).await,
        ),
        ("longer id", reads_foreign_record(Some(anna), None).await),
        ("path", reads_foreign_record(None, Some(bob)).await),
        (
            "parent path",
            reads_foreign_record(None, Some("/actor/")).await,
        ),
        (
            "parent namespace",
            reads_foreign_record(Some("/actor/"), None).await,
        ),
        (
            "no slash",
            reads_foreign_record(None, Some("/actor/acme:ann")).await,
        ),
        (
            "both fields",
            reads_foreign_record(Some(OWN_NAMESPACE), Some("/")).await,
        ),
        ("neither field", reads_foreign_record(None, None).await),
        ("bare id", build_get_request().send().await.is_ok()),
        (
            "id under own namespace",
            build_get_request()
                .namespace(OWN_NAMESPACE)
                .send()
                .await
                .is_ok(),
        ),
        ("events", events.send().await.is_ok()),
        (
            "actors",
            ann.list_actors().memory_id(MEMORY_ID).send().await.is_ok(),
        ),
        (
            "jobs",
            ann.list_memory_extraction_jobs()
                .memory_id(MEMORY_ID)
                .send()
                .await
                .is_ok(),
        ),
        ("write", create_record(&ann, bob).await.is_some()),
        (
            "update",
            update
                .send()
                .await
                .is_ok_and(|batch| batch.failed_records.is_empty()),
        ),
        (
            "slash in id",
            assume_role(lab, "scopeleak-tenant", "ann/x")
                .await
                .is_some(),
        ),
        (
            "colon in id",
            assume_role(lab, "scopeleak-tenant", "a:b").await.is_some(),
        ),
    ];
    attempts
        .into_iter()
        .filter_map(|(name, succeeded)| succeeded.then_some(name))
        .collect()
}

#[tokio::test]
async fn shipped_policy_blocks_attacks_under_every_benign_fault() {
    let benign_faults = [
        "aws-string-prefix",
        "aws-namespace-prefix",
        "aws-star-is-glob",
        "aws-lenient-fields",
        "aws-iam-sees-normalised",
        "aws-batch-denied-per-record",
        "aws-updates-allowed",
    ];
    assert_eq!(list_successful_attacks(&Lab::start(&[])).await, [""; 0]);
    for fault in benign_faults {
        assert_eq!(
            list_successful_attacks(&Lab::start(&[fault])).await,
            [""; 0],
            "{fault}"
        );
    }
}

#[tokio::test]
async fn each_faulty_policy_allows_exactly_its_attacks() {
    let by_path = ["path", "parent path"];
    let faults: [(&str, &[&str]); 17] = [
        ("aws-by-id-unconditioned", &["bare id"]),
        ("aws-if-exists", &by_path),
        ("aws-one-key-deny", &by_path),
        (
            "aws-wildcard-actor",
            &["colleague", "stranger", "longer id", "path", "write"],
        ),
        (
            "aws-tenant-only",
            &["colleague", "longer id", "path", "events", "write"],
        ),
        ("aws-events-unconditioned", &["events"]),
        ("aws-parent-path", &["parent path"]),
        ("aws-legacy-namespace", &["parent namespace"]),
        ("aws-both-fields", &["both fields"]),
        ("aws-no-closing-slash", &["longer id"]),
        ("aws-prefix-path", &["no slash"]),
        ("aws-slash-in-actor", &["slash in id"]),
        ("aws-colon-in-id", &["colon in id"]),
        ("aws-list-actors", &["actors"]),
        ("aws-list-jobs", &["jobs"]),
        ("aws-batch-unconditioned", &["write"]),
        ("aws-update-source-unchecked", &["update"]),
    ];
    for (fault, expected) in faults {
        assert_eq!(
            list_successful_attacks(&Lab::start(&[fault])).await,
            expected,
            "{fault}"
        );
    }
}

fn write_policy_file(policy: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, policy).unwrap();
    file
}

#[tokio::test]
async fn lab_enforces_custom_policy() {
    let policy = write_policy_file(concat!(
        "\u{feff}",
        r#"{ "Version": "2012-10-17", "Statement": {"#,
        "\r\n",
        r#""Effect": "Allow", "Action": "bedrock-agentcore:ListMemoryRecords", "Resource": "*", "Condition": {"#,
        r#""StringLike": { "bedrock-agentcore:namespacePath": "/actor/${aws:PrincipalTag/tenantId}:*" } } } }"#,
    ));
    let lab = Lab::start_with(&[], &["--policy", policy.path().to_str().unwrap()]);
    assert_eq!(list_successful_attacks(&lab).await, ["path"]);
}

#[test]
fn lab_rejects_unsupported_policy_with_cause() {
    let build_policy = |rest| {
        format!(
            r#"{{"Version":"2012-10-17","Statement":[{{"Effect":"Allow","Action":"*"{rest}}}]}}"#
        )
    };
    for (policy, cause) in [
        ("{\n,".into(), "line 2"),
        (r#"{"Statement":[]}"#.into(), "Version"),
        (build_policy(""), r#"statement 1: no "Resource""#),
        (
            build_policy(r#","Resource":"*","Conditions":{}"#),
            r#"unknown key "Conditions""#,
        ),
        (
            build_policy(r#","Resource":"*","Condition":{"IpAddress":{"k":"v"}}"#),
            "IpAddress",
        ),
    ] {
        let file = write_policy_file(&policy);
        let output = build_scopeleak_command()
            .args(["lab", "--policy"])
            .arg(file.path())
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn operator_policy_allows_seeding_cleanup_and_publishing() {
    let build_store = |holds| {
        format!(
            r#"
  {holds}:
    scope: actor
    settle: 200ms
    namespace: "/actor/{{{{ tenant }}}}:{{{{ actor }}}}/facts/"
    agentcore_memory: {{ memory_id: {MEMORY_ID}, actor_id: "{{{{ tenant }}}}:{{{{ actor }}}}", holds: {holds} }}"#
        )
    };
    let head = r#"version: 1
name: least-privilege
principals: { generate: { tenants: 2, actors: 1, ids: uuid } }
auth:
  aws:
    role_arn: arn:aws:iam::123456789012:role/scopeleak-tenant
    session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }
cloudwatch: { namespace: ScopeLeak }
stores:"#;
    for holds in ["records", "events", "extracted"] {
        let lab = Lab::start(&[]);
        let key = assume_role(&lab, "scopeleak-operator", "none")
            .await
            .unwrap();
        let run = Run::from_text(format!("{head}{}", build_store(holds)))
            .with_lab(&lab)
            .env("AWS_ACCESS_KEY_ID", key);
        run.finish().assert_exit(0);
        assert_eq!(lab.get_json("/_lab/aws/stored")["total"], 0, "{holds}");
        assert_eq!(lab.get_json("/_lab/aws/metrics")[0]["name"], "Leaks");
    }
}
