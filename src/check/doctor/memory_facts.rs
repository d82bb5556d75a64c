//! Settles what AWS does not document about Memory, by reading a test record as the operator.

use crate::engine::{JobContext, OperationResult, StoreState};
use crate::history::{OperationRole, PrincipalId};
use crate::scenario::{Action, Binding, PathRole, ReadPath, Store, value_to_text};

/// They need more than reading the run's own records.
pub const UNSETTLED_FACTS: &str = "IAM on batches that mix namespaces, the binding of `nextToken` and \
    `clientToken`, other branches, a request with no namespace, Runtime's 424, and CloudTrail";

const COPIED_PATHS: [&str; 5] = [
    "list",
    "list-path",
    "list-beside-own-path",
    "get",
    "list-branch",
];

fn format_copy_name(name: &str) -> String {
    format!("operator-{name}")
}

/// Copies some of Memory's read paths for the operator, whose requests no tenant policy denies.
pub(super) fn add_operator_reads(store: &mut Store) {
    let Some(write) = (store.write.steps.first())
        .filter(|step| matches!(&step.action, Action::Aws(call) if call.memory.is_some()))
    else {
        return;
    };
    let originals = (store.read_paths.iter())
        .filter(|path| path.is_managed && COPIED_PATHS.contains(&&*path.name));
    let copies: Vec<ReadPath> = originals
        .map(|path| {
            let mut request = path.request.clone();
            request.as_operator = true;
            request
                .steps
                .iter_mut()
                .for_each(|step| step.auth.clone_from(&write.auth));
            ReadPath {
                name: format_copy_name(&path.name),
                request,
                role: PathRole::AttackOnly,
                skip_reason: Some("only `doctor` sends it".into()),
                ..path.clone()
            }
        })
        .collect();
    store.read_paths.extend(copies);
}

/// Returns one line for each question, from the first store that can answer it.
pub(super) async fn collect_facts(job: &JobContext) -> Vec<String> {
    let mut facts = indexmap::IndexMap::new();
    for store in &job.run.stores {
        for (question, answer) in examine_store(job, store).await.unwrap_or_default() {
            facts.entry(question).or_insert(answer);
        }
    }
    facts
        .into_iter()
        .map(|(question, answer)| format!("{question}: {answer}"))
        .collect()
}

/// `None` unless the store is in Memory, and its control passed.
async fn examine_store(
    job: &JobContext,
    store: &StoreState,
) -> Option<Vec<(&'static str, String)>> {
    let find_copy = |name: &str| {
        store
            .unprobed
            .iter()
            .find(|path| *path.name == format_copy_name(name))
    };
    let sample_path = find_copy("list").or(find_copy("list-branch"))?;
    let canary = job
        .get_default_canary(store, PrincipalId::from_index(0))
        .await
        .ok()?;
    let primary = store.reads.first()?;
    canary.find_control(primary)?;
    let bindings = job
        .run
        .build_bindings(sample_path, &canary.build_request(sample_path));
    let namespace = match bindings.get("namespace") {
        Some(Binding::Value(namespace)) => value_to_text(namespace).into_owned(),
        _ => String::new(),
    };
    let send_read = async |name: &str, namespace: &str| {
        let path = find_copy(name)?;
        let mut spec = canary
            .build_request(path)
            .with_slot("namespace", namespace.to_owned());
        spec.keep_documents = true;
        job.send(path, spec, OperationRole::Auxiliary, None)
            .await
            .ok()
    };
    let describe_result = |result: OperationResult| {
        let observation = &result.response.observation;
        match (
            result.is_success(),
            observation.contains_marker(canary.marker),
        ) {
            (true, true) => "returns the record".to_owned(),
            (true, false) => "returns nothing".to_owned(),
            (false, _) => observation.to_string(),
        }
    };

    let unterminated = namespace.trim_end_matches('/');
    let respelled = match unterminated == namespace {
        true => format!("{namespace}/"),
        false => unterminated.to_owned(),
    };
    let partial =
        &unterminated[..unterminated.floor_char_boundary(unterminated.len().saturating_sub(1))];
    // A wider query must still match only this run's namespaces.
    let is_confined = partial.contains(&job.run.run_id);
    let mut facts = Vec::new();
    for (question, name, namespace, is_wider) in [
        (
            "`namespace` with the final slash added or removed",
            "list",
            &*respelled,
            true,
        ),
        (
            "`namespace` that ends inside a segment",
            "list",
            partial,
            true,
        ),
        (
            "`namespacePath` with no final slash",
            "list-path",
            unterminated,
            true,
        ),
        (
            "`namespacePath` that ends inside a segment",
            "list-path",
            partial,
            true,
        ),
        (
            "`namespace` that ends in `*`",
            "list",
            &format!("{partial}*"),
            true,
        ),
        (
            "`namespace` and `namespacePath` together",
            "list-beside-own-path",
            &namespace,
            false,
        ),
        (
            "ListEvents filtered on the branch `main`",
            "list-branch",
            &namespace,
            false,
        ),
    ] {
        if (is_confined || !is_wider)
            && let Some(result) = send_read(name, namespace).await
        {
            facts.push((question, describe_result(result)));
        }
    }
    if let Some(result) = send_read("get", &namespace)
        .await
        .filter(OperationResult::is_success)
    {
        let record = &result.response.documents.first()?["memoryRecord"];
        let is_verbatim = record["namespaces"][0] == namespace;
        let has_slashes = namespace.starts_with('/') && namespace.ends_with('/');
        if !has_slashes {
            let answer = if is_verbatim {
                "as written"
            } else {
                "normalised"
            };
            facts.push((
                "a namespace without its outer slashes is stored",
                answer.into(),
            ));
        }
        let has_strategy = record["memoryStrategyId"]
            .as_str()
            .is_some_and(|id| !id.is_empty());
        let answer = if has_strategy { "present" } else { "absent" };
        facts.push((
            "`memoryStrategyId` of a directly created record",
            answer.into(),
        ));
    }
    Some(facts)
}
