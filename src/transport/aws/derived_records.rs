//! Finds and deletes the events and records that a write or an agent created in Memory without
//! returning their ids. The slots and documents are those of `DerivedRecordRequests`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::memory_cache::get_cached_memory;
use super::memory_calls::send_follow_up;
use super::sdk::send_through_sdk;
use super::{record_owner, response};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Bindings, MemoryLayout, RenderContext};
use crate::transport::attempt::AttemptContext;
use crate::transport::mutex::lock;
use crate::transport::response::AttemptResponse;
use crate::transport::state::TransportState;

/// The limit on the requests of one search or one delete.
const MAX_REQUESTS: u32 = 5000;
const MAX_BATCH_SIZE: usize = 100;
/// The placeholder for a session in a namespace template.
const SESSION_PLACEHOLDER: &str = "{sessionId}";

/// The pairs of a round and a namespace path that some search has listed, or is listing.
#[derive(Default)]
struct ListedPaths(Mutex<HashSet<(Value, String)>>);

impl TransportState for ListedPaths {}

/// Sends the requests of one attempt in turn, and retries each on its own.
struct RequestSequence<'a> {
    attempt: &'a AttemptContext<'a>,
    request_count: u32,
}

impl RequestSequence<'_> {
    /// The error is the response that ends the sequence.
    async fn send(
        &mut self,
        operation: &str,
        input: &Value,
    ) -> Result<AttemptResponse, Box<AttemptResponse>> {
        let attempt = self.attempt;
        let mut attempt_count = 0;
        loop {
            let mut response = match self.request_count {
                0 => (send_through_sdk(attempt, operation, input.clone(), None).await)
                    .unwrap_or_else(AttemptResponse::from),
                MAX_REQUESTS => return Err(Box::new(TransportError::UnreadPages.into())),
                _ => send_follow_up(attempt, operation, input.clone()).await,
            };
            response.earlier_request_count = self.request_count;
            (self.request_count, attempt_count) = (self.request_count + 1, attempt_count + 1);
            let statuses = response::list_failed_entries(&response).map(|(_, status)| status);
            let is_denied = statuses.chain(response.status).any(|status| status == 403);
            // Nothing can be stored under an id that is malformed or unknown. The next round
            // repeats the entries of a batch that failed.
            let is_done = response.outcome == ResponseClass::Success
                || matches!(response.status, Some(400 | 404))
                || response::list_failed_entries(&response).next().is_some();
            if is_denied {
                response.set_outcome((ResponseClass::Refused, Some("AccessDeniedException")));
                return Err(Box::new(response));
            } else if is_done {
                return Ok(response);
            }
            let delay = (attempt.admission).get_follow_up_retry_delay(
                attempt_count,
                &response.outcome,
                response.retry_after,
            );
            match delay.filter(|_| response.outcome != ResponseClass::Refused) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return Err(Box::new(response)),
            }
        }
    }

    fn finish(self, document: Result<Value, Box<AttemptResponse>>) -> AttemptResponse {
        match document {
            Ok(document) => AttemptResponse {
                earlier_request_count: self.request_count.saturating_sub(1),
                documents: vec![document],
                ..AttemptResponse::default()
            },
            Err(failure) => *failure,
        }
    }
}

/// Lists the actor's events and records. A namespace that several actors share is listed once in
/// each round.
pub(super) async fn find_stored_items(
    attempt: &AttemptContext<'_>,
    layout: &MemoryLayout,
    input: &Value,
) -> Result<AttemptResponse, TransportError> {
    let listed = attempt.shared.states.get_or_default::<ListedPaths>();
    let get_key = |path: &String| (input["round"].clone(), path.clone());
    let mut paths = list_record_paths(attempt, layout, input).await?;
    paths.retain(|path| lock(&listed.0).insert(get_key(path)));
    let mut requests = RequestSequence {
        attempt,
        request_count: 0,
    };
    let document = list_items(&mut requests, input, &paths).await;
    if document.is_err() {
        let mut listed = lock(&listed.0);
        paths
            .iter()
            .for_each(|path| _ = listed.remove(&get_key(path)));
    }
    Ok(requests.finish(document))
}

async fn list_items(
    requests: &mut RequestSequence<'_>,
    input: &Value,
    paths: &BTreeSet<String>,
) -> Result<Value, Box<AttemptResponse>> {
    let actor = json!({ "memoryId": input["memoryId"], "actorId": input["actorId"] });
    let mut listings = vec![("ListSessions", actor.clone())];
    listings.extend(paths.iter().map(|path| {
        let listing = json!({ "memoryId": input["memoryId"], "namespacePath": path });
        ("ListMemoryRecords", listing)
    }));
    let scanner = &requests.attempt.shared.scanner;
    let (mut marked, mut addressed) = (Vec::new(), Vec::new());
    while let Some((operation, mut listing)) = listings.pop() {
        listing["maxResults"] = 100.into();
        let page = requests.send(operation, &listing).await?;
        for item in response::get_items(operation, &page) {
            let get_field = |name: &str| item[name].as_str().unwrap_or_default();
            let id = match operation {
                "ListSessions" => {
                    let mut session = actor.clone();
                    session["sessionId"] = get_field("sessionId").into();
                    session["includePayloads"] = true.into();
                    listings.push(("ListEvents", session));
                    continue;
                }
                "ListEvents" => format!("{}/{}", get_field("sessionId"), get_field("eventId")),
                _ => get_field("memoryRecordId").to_owned(),
            };
            let address = json!([item["actorId"], item["sessionId"], item["namespaces"]]);
            let (address, text) = (address.to_string(), item.to_string());
            if iter_texts(&input["uniqueIds"]).any(|unique_id| address.contains(unique_id)) {
                addressed.push(id);
            } else if !scanner.scan_bytes(text.as_bytes()).matches.is_empty() {
                marked.push(json!({ "id": id, "text": text }));
            }
        }
        let next = (page.documents.first()).and_then(|page| page["nextToken"].as_str());
        if let Some(next) = next.filter(|next| !next.is_empty()) {
            listing["nextToken"] = next.into();
            listings.push((operation, listing));
        }
    }
    Ok(json!({ "marked": marked, "addressed": addressed }))
}

fn iter_texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// Deletes items by the ids that `find_stored_items` returned: records in batches, and events singly.
pub(super) async fn delete_stored_items(
    attempt: &AttemptContext<'_>,
    input: &Value,
) -> AttemptResponse {
    let mut requests = RequestSequence {
        attempt,
        request_count: 0,
    };
    let document = delete_items(&mut requests, input).await;
    requests.finish(document)
}

async fn delete_items(
    requests: &mut RequestSequence<'_>,
    input: &Value,
) -> Result<Value, Box<AttemptResponse>> {
    let (mut absent, mut records) = (Vec::new(), Vec::new());
    for id in iter_texts(&input["ids"]) {
        let Some((session, event_id)) = id.split_once('/') else {
            records.push(json!({ "memoryRecordId": id }));
            continue;
        };
        let event = json!({
            "memoryId": input["memoryId"],
            "actorId": input["actorId"],
            "sessionId": session,
            "eventId": event_id,
        });
        if requests.send("DeleteEvent", &event).await?.status == Some(404) {
            absent.push(id.to_owned());
        }
    }
    for records in records.chunks(MAX_BATCH_SIZE) {
        let batch = json!({ "memoryId": input["memoryId"], "records": records });
        let response = requests.send("BatchDeleteMemoryRecords", &batch).await?;
        let not_found = response::list_failed_entries(&response).filter(|entry| entry.1 == 404);
        absent.extend(not_found.map(|(id, _)| id.to_owned()));
    }
    Ok(json!({ "absent": absent }))
}

/// The namespace paths to list. An event feeds every strategy of its memory, so records may be
/// outside the store's namespace.
async fn list_record_paths(
    attempt: &AttemptContext<'_>,
    layout: &MemoryLayout,
    input: &Value,
) -> Result<BTreeSet<String>, TransportError> {
    let context = attempt.context;
    let (mut paths, mut namespaces) = (BTreeSet::new(), Vec::new());
    if let Some(namespace) = &layout.namespace {
        let mut slots = Bindings::clone(context.bindings);
        slots.set("session", SESSION_PLACEHOLDER);
        namespaces.push(namespace.render_text(RenderContext {
            bindings: &slots,
            ..context
        })?);
        let me = record_owner::select_slots(&attempt.shared.scenario, context.me);
        paths.extend(record_owner::get_caller_prefix(namespace, &me));
    }
    let actor_id = input["actorId"].as_str().unwrap_or_default();
    let mut values = vec![("actorId", actor_id.to_owned())];
    for (name, template) in &layout.namespace_variables {
        values.push((name, template.render_text(context)?));
    }
    for namespace in &get_cached_memory(attempt, input).await.namespaces {
        let filled = (values.iter()).fold(namespace.template.clone(), |text, (name, value)| {
            text.replace(&format!("{{{name}}}"), value)
        });
        // A strategy extracts nothing if one of its custom variables has no value.
        if !filled.replace(SESSION_PLACEHOLDER, "").contains('{') {
            namespaces.push(filled);
        }
    }
    paths.extend(namespaces.iter().flat_map(|name| list_spellings(name)));
    let all_paths = paths.clone();
    let is_parent = |parent: &String, path: &String| {
        parent != path && parent.ends_with('/') && path.starts_with(parent)
    };
    paths.retain(|path| !path.is_empty() && !all_paths.iter().any(|other| is_parent(other, path)));
    Ok(paths)
}

/// The complete segments before the session placeholder: as spelled, and with a slash at each end.
/// It is unverified in which of the two forms the service stores a namespace.
fn list_spellings(namespace: &str) -> [String; 2] {
    let spelled = match namespace.split_once(SESSION_PLACEHOLDER) {
        Some((before, _)) => &before[..before.rfind('/').map_or(0, |slash| slash + 1)],
        None => namespace,
    };
    let segments = spelled.split('/').filter(|segment| !segment.is_empty());
    let normalised = segments.fold("/".to_owned(), |path, segment| path + segment + "/");
    [spelled.to_owned(), normalised]
}
