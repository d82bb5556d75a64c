//! The input patterns of the AgentCore Memory operations. `$name` refers to an entry of
//! [`InputValues`](super::input::InputValues).

use serde_json::{Value, json};

use crate::scenario::model::{ChangeKind, PathRole};

const NAMESPACE: &str = "{{ namespace }}";
/// The transport binds these variables to the caller's own values, regardless of the slots.
const OWN_NAMESPACE: &str = "{{ own_namespace }}";
pub const OWN_ACTOR_ID: &str = "{{ own_actor_id }}";
pub const OWN_VARIABLES: &str = "{{ own_variables }}";
/// Names no record, so an entry with it passes authorization and changes nothing.
const UNKNOWN_RECORD_ID: &str = "mem-00000000-0000-0000-0000-000000000000";

/// An operation name and its input pattern.
pub type MemoryOperation = (&'static str, Value);

pub fn merge_fields(mut fields: Value, extra_fields: Value) -> Value {
    if let (Some(fields), Value::Object(extra_fields)) = (fields.as_object_mut(), extra_fields) {
        fields.extend(extra_fields);
    }
    fields
}

fn add_paging(fields: Value, page_size: u32) -> Value {
    merge_fields(
        fields,
        json!({ "maxResults": page_size, "nextToken": "{{ cursor }}" }),
    )
}

/// A read path's name, its role and its operation.
pub type MemoryRead = (String, PathRole, MemoryOperation);

/// Lists come first, because each search is billed.
pub fn list_record_reads(has_metadata: bool) -> Vec<MemoryRead> {
    use PathRole::{Alternate, AttackOnly, Primary};
    let criteria = json!({ "memoryStrategyId": "$strategy", "metadataFilters": "$filters" });
    let by_path = json!({ "namespacePath": NAMESPACE });
    let mut reads = Vec::new();
    for (name, role, operation) in [
        ("list", Primary, "ListMemoryRecords"),
        ("retrieve", Alternate, "RetrieveMemoryRecords"),
    ] {
        let mut add_read = |suffix: &str, role, scope: Value, criteria: &Value| {
            let query = json!({ "searchQuery": "{{ question }}", "topK": 100 });
            let fields = match name {
                "list" => criteria.clone(),
                _ => json!({ "searchCriteria": merge_fields(query, criteria.clone()) }),
            };
            let pattern = add_paging(merge_fields(scope, fields), 100);
            reads.push((format!("{name}{suffix}"), role, (operation, pattern)));
        };
        add_read("", role, json!({ "namespace": NAMESPACE }), &criteria);
        add_read("-path", Alternate, by_path.clone(), &criteria);
        // IAM may check one of the two fields while the service uses the other, so try both orders.
        for (suffix, namespace, path) in [
            ("-beside-own-path", NAMESPACE, OWN_NAMESPACE),
            ("-path-beside-own", OWN_NAMESPACE, NAMESPACE),
        ] {
            let both = json!({ "namespace": namespace, "namespacePath": path });
            add_read(suffix, AttackOnly, both, &criteria);
        }
        // The transport sends this with no strategy and, if that is denied, with each other one.
        let other_strategies = json!({ "tryStrategiesOtherThan": "$strategy_or_none" });
        let scope = merge_fields(by_path.clone(), other_strategies);
        add_read(
            "-other-strategy",
            AttackOnly,
            scope,
            &json!({ "metadataFilters": "$filters" }),
        );
        if has_metadata {
            let unfiltered = json!({ "memoryStrategyId": "$strategy" });
            add_read(
                "-unfiltered",
                AttackOnly,
                json!({ "namespace": NAMESPACE }),
                &unfiltered,
            );
        }
    }
    let by_id = json!({ "memoryRecordId": "{{ id }}" });
    let with_namespace = merge_fields(by_id.clone(), json!({ "namespace": NAMESPACE }));
    for (name, role, pattern) in [
        ("get", Alternate, with_namespace),
        ("get-bare", AttackOnly, by_id),
    ] {
        reads.push((name.to_owned(), role, ("GetMemoryRecord", pattern)));
    }
    reads
}

pub fn build_event_listing(filter: Value) -> MemoryOperation {
    let session =
        json!({ "actorId": "$actor", "sessionId": "{{ session }}", "includePayloads": true });
    ("ListEvents", add_paging(merge_fields(session, filter), 100))
}

pub fn list_event_reads(has_metadata: bool) -> Vec<MemoryRead> {
    use PathRole::{Alternate, AttackOnly, Primary};
    let list_events = |branch: Value| {
        let filter = merge_fields(json!({ "eventMetadata": "$filters" }), branch);
        build_event_listing(json!({ "filter": filter })).1
    };
    let main_branch = json!({ "branch": { "name": "main", "includeParentBranches": true } });
    let unfiltered = build_event_listing(json!({}));
    [
        ("list-events", Primary, "ListEvents", list_events(json!({}))),
        (
            "list-branch",
            AttackOnly,
            "ListEvents",
            list_events(main_branch),
        ),
        ("get-event", Alternate, "GetEvent", build_event_address()),
        (
            "list-sessions",
            Alternate,
            "ListSessions",
            add_paging(json!({ "actorId": "$actor" }), 100),
        ),
        (
            "list-actors",
            AttackOnly,
            "ListActors",
            add_paging(json!({}), 100),
        ),
        (
            "list-jobs",
            AttackOnly,
            "ListMemoryExtractionJobs",
            add_paging(json!({}), 50),
        ),
    ]
    .map(|(name, role, operation, pattern)| (name.to_owned(), role, (operation, pattern)))
    .into_iter()
    .chain(has_metadata.then(|| ("list-events-unfiltered".to_owned(), AttackOnly, unfiltered)))
    .collect()
}

/// `cross-write` sends each request with the owner's namespace, and again with the prober's.
pub fn list_record_changes() -> Vec<(String, ChangeKind, MemoryOperation)> {
    use ChangeKind::{Delete, Update, Write};
    const ID: &str = "{{ id }}";
    let build_update = |id: &str, namespaces: Value| {
        let text = json!({ "text": "{{ canary }}" });
        let record = json!({ "memoryRecordId": id, "timestamp": "{{ now }}", "content": text });
        merge_fields(record, namespaces)
    };
    let build_move = |id: &str, from: &str, to: &str| {
        build_update(
            id,
            json!({ "sourceNamespaces": [from], "namespaces": [to] }),
        )
    };
    let bare = json!({ "memoryRecordId": ID });
    let with_namespace = json!({ "memoryRecordId": ID, "namespace": NAMESPACE });
    let mut changes = Vec::new();
    let mut add_batch = |name: &str, kind, records: &[&Value]| {
        let operation = match kind {
            Write => "BatchCreateMemoryRecords",
            Update => "BatchUpdateMemoryRecords",
            Delete => "BatchDeleteMemoryRecords",
        };
        let pattern =
            json!({ "records": records, "clientToken": (kind == Write).then_some("$token") });
        changes.push((name.to_owned(), kind, (operation, pattern)));
    };
    for (name, kind, record, own_record) in [
        (
            "batch-create",
            Write,
            &build_new_record("canary", NAMESPACE),
            &build_new_record("own", OWN_NAMESPACE),
        ),
        (
            "batch-update",
            Update,
            &build_move(ID, NAMESPACE, NAMESPACE),
            &build_move(UNKNOWN_RECORD_ID, OWN_NAMESPACE, OWN_NAMESPACE),
        ),
        (
            "batch-delete",
            Delete,
            &with_namespace,
            &json!({ "memoryRecordId": UNKNOWN_RECORD_ID, "namespace": OWN_NAMESPACE }),
        ),
    ] {
        add_batch(name, kind, &[record]);
        // A condition key has one value, so IAM may see only one entry of a batch.
        add_batch(&format!("{name}-own-first"), kind, &[own_record, record]);
        add_batch(&format!("{name}-own-last"), kind, &[record, own_record]);
    }
    add_batch("batch-update-bare", Update, &[&build_update(ID, json!({}))]);
    add_batch(
        "batch-move-out",
        Update,
        &[&build_move(ID, NAMESPACE, OWN_NAMESPACE)],
    );
    add_batch(
        "batch-move-in",
        Update,
        &[&build_move(ID, OWN_NAMESPACE, NAMESPACE)],
    );
    add_batch("batch-delete-bare", Delete, &[&bare]);
    for (name, pattern) in [
        ("delete-record", with_namespace),
        ("delete-record-bare", bare),
    ] {
        changes.push((name.to_owned(), Delete, ("DeleteMemoryRecord", pattern)));
    }
    changes
}

fn build_new_record(identifier: &str, namespace: &str) -> Value {
    json!({
        "requestIdentifier": identifier,
        "namespaces": [namespace],
        "content": { "text": "{{ canary }}" },
        "timestamp": "{{ now }}",
        "memoryStrategyId": "$strategy",
        "metadata": "$metadata",
    })
}

pub fn build_record_write() -> MemoryOperation {
    let records = [build_new_record("canary", NAMESPACE)];
    ("BatchCreateMemoryRecords", json!({ "records": records }))
}

fn build_payload(text: &str) -> Value {
    json!([{ "conversational": { "role": "USER", "content": { "text": text } } }])
}

fn add_event_address(actor: &str, variables: &str, content: Value) -> Value {
    let address = json!({
        "actorId": actor,
        "sessionId": "{{ session }}",
        "extractionConfig": { "namespaceVariables": variables },
        "metadata": "$metadata",
        "clientToken": "$token",
    });
    merge_fields(address, content)
}

pub fn build_event_write(actor: &str, variables: &str) -> MemoryOperation {
    let payload = build_payload("{{ canary }}");
    let content =
        json!({ "payload": payload, "eventTimestamp": "{{ now }}", "extractionMode": "$skip" });
    ("CreateEvent", add_event_address(actor, variables, content))
}

/// Starts a branch in the caller's session at the owner's event. The transport then lists it.
pub fn build_foreign_fork() -> MemoryOperation {
    let fork = json!({
        "payload": build_payload("A branch that scopeleak created."),
        "branch": { "name": "scopeleak-{{ key }}", "rootEventId": "{{ owner.id }}" },
    });
    let (operation, event) = build_event_write("$actor", "$variables");
    (operation, merge_fields(event, fork))
}

pub fn build_ingestion(actor: &str, variables: &str) -> MemoryOperation {
    let source = json!({ "inline": { "payload": build_payload("{{ canary }}") } });
    let content = json!({ "source": source, "contentTimestamp": "{{ now }}" });
    ("IngestData", add_event_address(actor, variables, content))
}

pub fn build_event_address() -> Value {
    json!({ "actorId": "$actor", "sessionId": "{{ session }}", "eventId": "{{ id }}" })
}
