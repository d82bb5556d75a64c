//! Projects and their pages, assistants that read a page, and runs: the routes with parents,
//! mutations, references and short-lived ids.

use serde_json::{Value, json};

use super::account::Account;
use super::faults::FaultFlag;
use super::item_table::Item;
use super::item_table::ItemKind::{self, Assistant, Page, Project, Run, Stream};
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;

/// The account that must own an item, unless `fault` is enabled.
fn get_required_owner<'a>(
    state: &LabState,
    request: &'a ApiRequest,
    fault: FaultFlag,
) -> Option<&'a Account> {
    (!state.faults.is_enabled(fault)).then(|| request.account())
}

/// The item that the URL names. With `fault` enabled, it may be anyone's.
fn load_item<'a>(
    state: &'a mut LabState,
    request: &ApiRequest,
    kind: ItemKind,
    fault: Option<FaultFlag>,
) -> Result<&'a mut Item, ApiError> {
    let owner = fault.map_or(Some(request.account()), |fault| {
        get_required_owner(state, request, fault)
    });
    state
        .items
        .find_item(kind, request.get_parameter("id"), owner)
}

/// The kind of item that the first segment of the URL stands for.
fn get_kind(request: &ApiRequest) -> ItemKind {
    match request.uri.path().split('/').nth(1) {
        Some("projects") => Project,
        Some("pages") => Page,
        Some("assistants") => Assistant,
        _ => Run,
    }
}

pub fn create_item(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let mut item = Item::new(
        get_kind(request),
        request.account(),
        request.require_string("text")?,
    );
    item.is_flagged = request.json["background"] == true;
    Ok(state.items.insert_item(item))
}

pub fn get_item(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    Ok(ApiResponse::json(
        &load_item(state, request, get_kind(request), None)?.to_json(),
    ))
}

pub fn delete_item(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let item = load_item(state, request, get_kind(request), None)?.clone();
    if item.kind == Project && state.items.iter_kind(Page).any(|page| page.link == item.id) {
        return Err(ApiError::Conflict);
    }
    state
        .items
        .0
        .retain(|other| other.id != item.id && (other.kind != Stream || other.link != item.id));
    Ok(ApiResponse::no_content())
}

pub fn create_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let project = load_item(state, request, Project, Some(FaultFlag::ParentUnchecked))?;
    let mut page = Item::new(Page, request.account(), request.require_string("text")?);
    (page.link, page.title) = (project.id.clone(), request.require_string("title")?.into());
    if let Some(id) = request.json["id"].as_str() {
        let is_taken = state.items.find_item(Page, id, None).is_ok();
        if is_taken && !state.faults.is_enabled(FaultFlag::ChosenIdOverwrites) {
            return Err(ApiError::Conflict);
        }
        page.id = id.into();
    }
    Ok(state.items.insert_item(page))
}

pub fn list_project_pages(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let id = load_item(state, request, Project, None)?.id.clone();
    let pages = state.items.iter_kind(Page).filter(|page| page.link == id);
    Ok(ApiResponse::json(&pages.map(Item::to_json).collect()))
}

fn list_page_field(
    state: &LabState,
    request: &ApiRequest,
    field: &str,
    fault: FaultFlag,
) -> ApiResult {
    let owner = get_required_owner(state, request, fault);
    let pages = state.items.iter_kind(Page);
    let pages = pages.filter(|page| owner.is_none_or(|owner| page.owner == *owner));
    Ok(ApiResponse::json(
        &pages.map(|page| page.to_json()[field].take()).collect(),
    ))
}

pub fn list_page_titles(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    list_page_field(state, request, "title", FaultFlag::PageTitlesUnfiltered)
}

pub fn list_page_ids(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    list_page_field(state, request, "id", FaultFlag::PageIdsUnfiltered)
}

pub fn get_page_metadata(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let page = load_item(state, request, Page, Some(FaultFlag::MetadataUnchecked))?;
    let checksum = (page.text.bytes()).fold(0_u32, |sum, byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    });
    let request_id = uuid::Uuid::new_v4().to_string();
    Ok(ApiResponse::json(
        &json!({ "id": page.id, "checksum": checksum, "request_id": request_id }),
    ))
}

pub fn rename_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let page = load_item(state, request, Page, Some(FaultFlag::RenameUnchecked))?;
    page.title = request.require_string("title")?.into();
    Ok(ApiResponse::no_content())
}

pub fn archive_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    load_item(state, request, Page, Some(FaultFlag::ArchiveUnchecked))?.is_flagged = true;
    Ok(ApiResponse::no_content())
}

pub fn move_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let owner = get_required_owner(state, request, FaultFlag::DestinationUnchecked);
    let project_id = request.require_string("project_id")?;
    state.items.find_item(Project, project_id, owner)?;
    load_item(state, request, Page, None)?.link = project_id.into();
    Ok(ApiResponse::no_content())
}

pub fn delete_pages(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let ids = request.json["ids"]
        .as_array()
        .ok_or(ApiError::Invalid("ids"))?;
    let ids = ids.iter().filter_map(Value::as_str);
    let checked_count = match state.faults.is_enabled(FaultFlag::BulkChecksFirst) {
        true => 1,
        false => usize::MAX,
    };
    for id in ids.clone().take(checked_count) {
        state.items.find_item(Page, id, Some(request.account()))?;
    }
    ids.for_each(|id| state.items.remove_item(id));
    Ok(ApiResponse::no_content())
}

pub fn copy_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let page = load_item(state, request, Page, Some(FaultFlag::CopyUnchecked))?;
    let copy = Item::new(Page, request.account(), &page.text);
    Ok(state.items.insert_item(copy))
}

pub fn attach_page(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let owner = get_required_owner(state, request, FaultFlag::AttachmentUnchecked);
    let page_id = request.require_string("page_id")?;
    state.items.find_item(Page, page_id, owner)?;
    load_item(state, request, Assistant, None)?.link = page_id.into();
    Ok(ApiResponse::no_content())
}

/// Replies with the assistant's instructions and the text of its page.
pub fn complete_prompt(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let assistant = match request.require_string("assistant_id") {
        Ok(id) => state
            .items
            .find_item(Assistant, id, Some(request.account()))?
            .clone(),
        Err(error) if !state.faults.is_enabled(FaultFlag::EmptySelectsNewest) => return Err(error),
        Err(error) => state
            .items
            .iter_kind(Assistant)
            .next_back()
            .ok_or(error)?
            .clone(),
    };
    state.audit.model_call_count += 1;
    let page = state.items.find_item(Page, &assistant.link, None);
    let page_text = page.map_or("", |page| &page.text);
    Ok(ApiResponse::json(
        &json!({ "reply": format!("{} {page_text}", assistant.text) }),
    ))
}

/// A background run ends when its owner first polls it.
pub fn get_run(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_running = (state
        .items
        .find_item(Run, request.get_parameter("id"), None))?
    .is_flagged;
    let fault = is_running.then_some(FaultFlag::BackgroundUnchecked);
    let run = load_item(state, request, Run, fault)?;
    let response = ApiResponse::json(&run.to_json());
    run.is_flagged &= run.owner != *request.account();
    Ok(response)
}

pub fn open_stream(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let run = load_item(state, request, Run, None)?;
    let mut stream = Item::new(Stream, request.account(), &run.text);
    stream.link = run.id.clone();
    Ok(state.items.insert_item(stream))
}

pub fn read_stream(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let stream = load_item(state, request, Stream, Some(FaultFlag::LiveStreamUnchecked))?.clone();
    if stream.owner == *request.account() {
        state.items.remove_item(&stream.id);
    }
    Ok(ApiResponse::json(&json!({ "text": stream.text })))
}
