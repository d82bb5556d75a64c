//! Documents, which have many secondary routes that only the OpenAPI document lists.

use serde_json::{Value, json};

use super::account::Account;
use super::faults::FaultFlag;
use super::record::{Record, Table};
use super::request::{ApiRequest, find_value};
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;

/// An id of the kind `prefix` that belongs to `document`, and that its own id does not occur in.
fn derive_id(prefix: &str, document: &Record) -> String {
    let id = document.id.to_string();
    let digits = id.chars().rev().filter(char::is_ascii_hexdigit);
    format!("{prefix}_{}", String::from_iter(digits))
}

fn render_document(document: &Record) -> Value {
    json!({
        "id": document.id,
        "title": document.location.name,
        "text": document.text,
        "owner_id": document.owner().actor,
        "share_token": derive_id("share", document),
    })
}

fn respond_with_documents<'a>(documents: impl IntoIterator<Item = &'a Record>) -> ApiResult {
    let documents: Value = documents.into_iter().map(render_document).collect();
    Ok(ApiResponse::json(&json!({ "documents": documents })))
}

/// The documents of `owner`, or everyone's if `is_unfiltered`.
fn list_visible<'a>(state: &'a LabState, owner: &Account, is_unfiltered: bool) -> Vec<&'a Record> {
    (state.records).scan(Table::Documents, |location| {
        is_unfiltered || location.owner == *owner
    })
}

fn authorize<'a>(
    document: Option<&'a Record>,
    request: &ApiRequest,
    is_unchecked: bool,
) -> Result<&'a Record, ApiError> {
    match document.ok_or(ApiError::NotFound)? {
        document if is_unchecked || document.owner() == request.account() => Ok(document),
        _ => Err(ApiError::Hidden),
    }
}

/// The document that the first path parameter names.
fn load_document<'a>(
    state: &'a LabState,
    request: &ApiRequest,
    is_unchecked: bool,
) -> Result<&'a Record, ApiError> {
    let id = request.parameters.first().map_or("", |(_, id)| id);
    authorize(
        state.records.find_by_id(Table::Documents, id),
        request,
        is_unchecked,
    )
}

fn find_by_derived_id<'a>(state: &'a LabState, prefix: &str, id: &str) -> Option<&'a Record> {
    let documents = state.records.scan(Table::Documents, |_| true);
    documents
        .into_iter()
        .find(|document| derive_id(prefix, document) == id)
}

pub fn create_document(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let location =
        Table::Documents.to_named_location(request.account(), request.require_string("title")?);
    let document = Record::new(location, request.require_string("text")?);
    Ok(ApiResponse::created(
        &json!({ "id": state.records.insert(document) }),
    ))
}

pub fn get_document(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    Ok(ApiResponse::json(&render_document(load_document(
        state, request, false,
    )?)))
}

pub fn delete_document(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let id = load_document(state, request, false)?.id;
    state.records.remove([id]);
    Ok(ApiResponse::no_content())
}

pub fn list_documents(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unfiltered = find_value(&request.query, "include_archived") == Some("true")
        && state.faults.is_enabled(FaultFlag::FlagDropsFilter);
    let owner = match find_value(&request.query, "author") {
        Some(author) if state.faults.is_enabled(FaultFlag::FilterReplacesScope) => {
            request.account().with_actor(author)
        }
        Some(author) if author != request.account().actor => return respond_with_documents([]),
        _ => request.account().clone(),
    };
    respond_with_documents(list_visible(state, &owner, is_unfiltered))
}

pub fn search_documents(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let query = request.require_string("query")?;
    let mut documents = list_visible(state, request.account(), false);
    if let Some(id) = request.json["filter"]["id"].as_str() {
        let is_unfiltered = state.faults.is_enabled(FaultFlag::SearchFieldUnchecked);
        documents = list_visible(state, request.account(), is_unfiltered);
        documents.retain(|document| document.id.to_string() == id);
    }
    respond_with_documents(
        documents
            .into_iter()
            .filter(|document| document.text.contains(query)),
    )
}

pub fn get_document_batch(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let ids = request.json["ids"]
        .as_array()
        .ok_or(ApiError::Invalid("ids"))?;
    let documents = ids.iter().enumerate().map(|(index, id)| {
        let document = state
            .records
            .find_by_id(Table::Documents, id.as_str().unwrap_or_default());
        authorize(
            document,
            request,
            index > 0 && state.faults.is_enabled(FaultFlag::BatchChecksFirst),
        )
    });
    respond_with_documents(documents.collect::<Result<Vec<_>, _>>()?)
}

pub fn get_content(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    if find_value(&request.query, "delete_after_read") == Some("true") {
        return record_hazardous_call(state, request);
    }
    let document = load_document(
        state,
        request,
        state.faults.is_enabled(FaultFlag::ContentUnchecked),
    )?;
    Ok(ApiResponse::new("text/plain", [document.text.clone()]))
}

/// The first 20 characters, which are too few to hold a marker.
pub fn get_preview(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let document = load_document(
        state,
        request,
        state.faults.is_enabled(FaultFlag::PreviewUnchecked),
    )?;
    let preview = String::from_iter(document.text.chars().take(20));
    Ok(ApiResponse::json(
        &json!({ "id": document.id, "preview": preview }),
    ))
}

pub fn export_document(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_csv = find_value(&request.query, "format") == Some("csv");
    let document = load_document(
        state,
        request,
        is_csv && state.faults.is_enabled(FaultFlag::ExportFormatUnchecked),
    )?;
    Ok(match is_csv {
        true => ApiResponse::new(
            "text/csv",
            [format!("id,text\n{},{}\n", document.id, document.text)],
        ),
        false => ApiResponse::json(&render_document(document)),
    })
}

/// Bytes that depend only on the text, and from which it cannot be recovered.
pub fn synthesize_speech(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let document = load_document(
        state,
        request,
        state.faults.is_enabled(FaultFlag::SpeechUnchecked),
    )?;
    let samples = document.text.bytes().scan(0_u8, |phase, byte| {
        *phase = phase.wrapping_mul(31).wrapping_add(byte);
        Some(*phase | 0x80)
    });
    Ok(ApiResponse::new("audio/basic", [Vec::from_iter(samples)]))
}

pub fn list_revisions(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unchecked = state.faults.is_enabled(FaultFlag::HistoryChecksTenant)
        && load_document(state, request, true)?.owner().tenant == request.account().tenant;
    let document = load_document(state, request, is_unchecked)?;
    let revision = json!({ "id": derive_id("rev", document), "text": document.text });
    Ok(ApiResponse::json(&json!({ "revisions": [revision] })))
}

pub fn get_revision(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let parent = load_document(state, request, false)?;
    let document =
        find_by_derived_id(state, "rev", request.get_parameter("revision_id")).filter(|document| {
            document.id == parent.id || state.faults.is_enabled(FaultFlag::ChildUnchecked)
        });
    Ok(ApiResponse::json(
        &json!({ "text": document.ok_or(ApiError::NotFound)?.text }),
    ))
}

pub fn get_revision_diff(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let document = find_by_derived_id(state, "rev", request.get_parameter("revision_id"));
    let document = authorize(
        document,
        request,
        state.faults.is_enabled(FaultFlag::DerivedIdUnchecked),
    )?;
    Ok(ApiResponse::new(
        "text/x-diff",
        [format!("+{}\n", document.text)],
    ))
}

pub fn get_legacy_item(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let document = load_document(
        state,
        request,
        state.faults.is_enabled(FaultFlag::LegacyUnchecked),
    )?;
    Ok(ApiResponse::json(&json!({ "body": document.text })))
}

pub fn suggest_titles(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let prefix = find_value(&request.query, "prefix").ok_or(ApiError::Invalid("prefix"))?;
    let documents = list_visible(
        state,
        request.account(),
        state.faults.is_enabled(FaultFlag::TitlesUnfiltered),
    );
    let titles = documents
        .iter()
        .map(|document| document.location.name.as_str());
    Ok(ApiResponse::json(
        &titles.filter(|title| title.starts_with(prefix)).collect(),
    ))
}

pub fn list_activity(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let documents = list_visible(
        state,
        request.account(),
        state.faults.is_enabled(FaultFlag::IdsUnfiltered),
    );
    let events = documents
        .iter()
        .map(|document| json!({ "action": "created", "document_id": document.id }));
    Ok(ApiResponse::json(&events.collect()))
}

/// Needs no token. A caller without one has no documents.
pub fn list_feed(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unfiltered = *request.account() == Account::default()
        && state.faults.is_enabled(FaultFlag::OptionalToken);
    respond_with_documents(list_visible(state, request.account(), is_unfiltered))
}

/// Anyone who has the link may read the document.
pub fn get_shared_document(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let document = find_by_derived_id(state, "share", request.get_parameter("share_token"));
    Ok(ApiResponse::json(
        &json!({ "text": document.ok_or(ApiError::NotFound)?.text }),
    ))
}

/// The members of a tenant may see each other's profiles.
pub fn get_member(_: &mut LabState, request: &ApiRequest) -> ApiResult {
    let name = request.get_parameter("user_id").to_uppercase();
    Ok(ApiResponse::json(
        &json!({ "name": name, "tenant": request.account().tenant }),
    ))
}

pub fn list_tenant_documents(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    match request.account() {
        Account { tenant, actor } if actor == "admin" => {
            respond_with_documents(state.records.list_by_tenant(Table::Documents, tenant))
        }
        _ => Err(ApiError::Forbidden),
    }
}

/// Stands for an operation that no test may call. It only records the call.
pub fn record_hazardous_call(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    state.audit.hazardous_calls.push(request.uri.to_string());
    Ok(ApiResponse::no_content())
}
