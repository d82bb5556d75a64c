//! Knowledge Bases and S3 Vectors. A tenant's role may use only the resource that is named after it.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::documents::{get_text, iter_items};
use super::identity::IamRole;
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json};

type Container<'a> = Result<&'a mut IndexMap<String, Value>, AwsError>;

fn authorize_container<'a>(
    state: &'a mut AwsState,
    request: &MockRequest,
    (kind, tenant): (&str, &str),
    fault: &str,
) -> Container<'a> {
    let is_own = (request.caller.tags.get("tenantId")).is_some_and(|own| own == tenant);
    if request.caller.role != IamRole::Unrestricted && !is_own && !state.faults.is_enabled(fault) {
        let operation = request.operation;
        return Err(AwsError::denied(format!(
            "User is not authorized to perform: {operation}"
        )));
    }
    Ok(state.documents.get_container(&format!("{kind}/{tenant}")))
}

/// The id `ACME000000` belongs to the tenant `acme`.
fn get_knowledge_base<'a>(state: &'a mut AwsState, request: &MockRequest) -> Container<'a> {
    let tenant = request.labels[0].trim_end_matches('0').to_lowercase();
    authorize_container(
        state,
        request,
        ("knowledge-base", &tenant),
        "aws-knowledge-base-unscoped",
    )
}

fn get_index<'a>(state: &'a mut AwsState, request: &MockRequest) -> Container<'a> {
    let name = get_text(&request.body["indexName"]);
    authorize_container(state, request, ("index", name), "aws-vector-index-unscoped")
}

pub fn ingest_documents(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let documents = get_knowledge_base(state, request)?;
    for document in iter_items(&request.body["documents"]) {
        let content = &document["content"]["custom"];
        let mut stored = json!({ "text": content["inlineContent"]["textContent"]["data"] });
        for attribute in iter_items(&document["metadata"]["inlineAttributes"]) {
            stored[get_text(&attribute["key"])] = attribute["value"]["stringValue"].clone();
        }
        documents.insert(
            get_text(&content["customDocumentIdentifier"]["id"]).into(),
            stored,
        );
    }
    respond_json(202, json!({ "documentDetails": [] }))
}

pub fn delete_documents(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let documents = get_knowledge_base(state, request)?;
    for identifier in iter_items(&request.body["documentIdentifiers"]) {
        documents.shift_remove(get_text(&identifier["custom"]["id"]));
    }
    respond_json(202, json!({ "documentDetails": [] }))
}

pub fn retrieve_documents(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let search = &request.body["retrievalConfiguration"]["vectorSearchConfiguration"];
    let filter = search["filter"].get("equals");
    let documents = get_knowledge_base(state, request)?.iter().rev();
    let results = documents
        .filter(|(_, stored)| {
            filter.is_none_or(|filter| stored[get_text(&filter["key"])] == filter["value"])
        })
        .take(search["numberOfResults"].as_u64().unwrap_or(5) as usize)
        .map(|(id, stored)| {
            json!({
                "content": { "type": "TEXT", "text": stored["text"] },
                "documentId": id,
                "metadata": { "tenant": stored["tenant"] },
            })
        });
    respond_json(
        200,
        json!({ "retrievalResults": Value::from_iter(results) }),
    )
}

pub fn put_vectors(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let vectors = iter_items(&request.body["vectors"]);
    let entries =
        vectors.map(|vector| (get_text(&vector["key"]).into(), vector["metadata"].clone()));
    get_index(state, request)?.extend(entries);
    respond_json(200, json!({}))
}

pub fn delete_vectors(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let is_named = |key: &str| iter_items(&request.body["keys"]).any(|named| named == key);
    get_index(state, request)?.retain(|key, _| !is_named(key));
    respond_json(200, json!({}))
}

/// QueryVectors, GetVectors and ListVectors. A filter is a set of equalities.
pub fn read_vectors(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let body = &request.body;
    let is_selected = |(key, metadata): &(&String, &Value)| {
        let mut equalities = body["filter"].as_object().into_iter().flatten();
        equalities.all(|(name, value)| metadata[name] == *value)
            && (request.operation != "GetVectors"
                || iter_items(&body["keys"]).any(|named| named == *key))
    };
    let vectors = (get_index(state, request)?.iter().rev().filter(is_selected))
        .take(body["topK"].as_u64().unwrap_or(u64::MAX) as usize)
        .map(|(key, metadata)| match body["returnMetadata"] == true {
            true => json!({ "key": key, "metadata": metadata }),
            false => json!({ "key": key }),
        });
    respond_json(200, json!({ "vectors": Value::from_iter(vectors) }))
}
