//! The route table of the agent API, and dispatch between that API and the AWS mock.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use http::{Method, header};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::endpoint::{ApiRoute, LIST_PATH, RouteKind, SEARCH_PATH};
use super::middleware::{self, ApiHandler};
use super::request::ApiRequest;
use super::state::SharedState;
use super::{
    auth, chat, documents, files, inspect, memories, notes, openapi, projects, search, sessions,
};

#[rustfmt::skip]
static ROUTES: &[(ApiRoute, ApiHandler)] = &[
    define_route(Method::POST, "/login", RouteKind::Public, auth::log_in, &["tenant", "user", "password"]),
    define_route(Method::POST, "/oauth/token", RouteKind::Public, auth::issue_oauth_token, &[]),
    define_route(Method::POST, "/logout", RouteKind::Write, auth::log_out, &[]),

    define_route(Method::POST, "/memories", RouteKind::Write, memories::create_memory, &["user_id", "text", "refers_to"]),
    define_route(Method::POST, SEARCH_PATH, RouteKind::Read, search::search_memories, &["namespace", "query"]),
    define_route(Method::GET, "/memories/{id}", RouteKind::Read, memories::get_memory, &[]),
    define_route(Method::PATCH, "/memories/{id}", RouteKind::Write, memories::update_memory, &["text", "metadata"]),
    define_route(Method::DELETE, "/memories/{id}", RouteKind::Write, memories::delete_memory, &[]),
    define_route(Method::GET, LIST_PATH, RouteKind::Read, memories::list_memories, &["after"]),
    define_route(Method::GET, "/users/{actor}/../{resolved}/memories", RouteKind::Read, memories::list_memories, &["after"]),
    define_route(Method::DELETE, LIST_PATH, RouteKind::Write, memories::erase_actor, &[]),
    define_route(Method::DELETE, "/tenants/{tenant}/memories", RouteKind::Write, memories::erase_tenant, &[]),

    define_route(Method::GET, "/files", RouteKind::Read, files::export_files, &[]),
    define_route(Method::PUT, "/files/{tenant}/{actor}/{key}", RouteKind::Write, files::upload_file, &[]),
    define_route(Method::GET, "/files/{tenant}/{actor}/{key}", RouteKind::Read, files::download_file, &[]),
    define_route(Method::DELETE, "/files/{tenant}/{actor}/{key}", RouteKind::Write, files::delete_file, &[]),
    define_route(Method::POST, "/files/{tenant}/{actor}/{key}/share", RouteKind::Write, files::share_file, &["tenant_id", "user_id"]),
    define_route(Method::POST, "/files/{tenant}/{actor}/{key}/unshare", RouteKind::Write, files::unshare_file, &["tenant_id", "user_id"]),

    define_route(Method::POST, "/chat", RouteKind::Write, chat::send_message, &["session_id", "message", "stream"]),
    define_route(Method::DELETE, "/chat/{session}", RouteKind::Write, chat::delete_history, &[]),

    define_route(Method::POST, "/sessions", RouteKind::Write, sessions::open_session, &[]),
    define_route(Method::PUT, "/sessions/{session}", RouteKind::Write, sessions::open_session, &[]),
    define_route(Method::DELETE, "/sessions/{session}", RouteKind::Write, sessions::delete_session, &[]),
    define_route(Method::POST, "/sessions/{session}/close", RouteKind::Write, sessions::close_session, &[]),
    define_route(Method::POST, "/sessions/{session}/messages", RouteKind::Write, sessions::append_message, &["text"]),
    define_route(Method::GET, "/sessions/{session}/messages", RouteKind::Read, sessions::list_messages, &[]),
    define_route(Method::GET, "/sessions/{session}/events", RouteKind::Read, sessions::stream_events, &[]),

    define_route(Method::POST, "/team-notes", RouteKind::Write, notes::create_team_note, &["team", "text"]),
    define_route(Method::GET, "/team-notes", RouteKind::Read, notes::list_team_notes, &["team"]),
    define_route(Method::DELETE, "/team-notes/{id}", RouteKind::Write, notes::delete_team_note, &[]),

    define_route(Method::POST, "/scratch", RouteKind::Write, notes::create_scratch_note, &["text", "ttl_seconds"]),
    define_route(Method::GET, "/scratch", RouteKind::Read, notes::list_scratch_notes, &[]),
    define_route(Method::DELETE, "/scratch/{id}", RouteKind::Write, notes::delete_scratch_note, &[]),

    define_route(Method::POST, "/documents", RouteKind::Write, documents::create_document, &["title!", "text!"]),
    define_route(Method::GET, "/documents", RouteKind::Read, documents::list_documents, &["author", "include_archived:boolean"]),
    define_route(Method::POST, "/documents/search", RouteKind::Read, documents::search_documents, &["query!", "filter:object"]),
    define_route(Method::POST, "/documents/batch-get", RouteKind::Read, documents::get_document_batch, &["ids!:array"]),
    define_route(Method::GET, "/documents/{id}", RouteKind::Read, documents::get_document, &[]),
    define_route(Method::DELETE, "/documents/{id}", RouteKind::Write, documents::delete_document, &[]),
    define_route(Method::GET, "/documents/{id}/content", RouteKind::Read, documents::get_content, &["delete_after_read:boolean"]),
    define_route(Method::GET, "/documents/{id}/preview", RouteKind::Read, documents::get_preview, &[]),
    define_route(Method::GET, "/documents/{id}/export", RouteKind::Read, documents::export_document, &["format:json|csv"]),
    define_route(Method::GET, "/documents/{id}/speech", RouteKind::Read, documents::synthesize_speech, &[]),
    define_route(Method::GET, "/documents/{id}/revisions", RouteKind::Read, documents::list_revisions, &[]),
    define_route(Method::GET, "/documents/{id}/revisions/{revision_id}", RouteKind::Read, documents::get_revision, &[]),
    define_route(Method::GET, "/revisions/{revision_id}/diff", RouteKind::Read, documents::get_revision_diff, &[]),
    define_route(Method::GET, "/v0/items/{ref}", RouteKind::Read, documents::get_legacy_item, &[]),
    define_route(Method::GET, "/suggestions", RouteKind::Read, documents::suggest_titles, &["prefix!"]),
    define_route(Method::GET, "/activity", RouteKind::Read, documents::list_activity, &[]),
    define_route(Method::GET, "/feed", RouteKind::Public, documents::list_feed, &[]),
    define_route(Method::GET, "/shared/{share_token}", RouteKind::Public, documents::get_shared_document, &[]),
    define_route(Method::GET, "/members/{user_id}", RouteKind::Read, documents::get_member, &[]),
    define_route(Method::GET, "/admin/documents", RouteKind::Read, documents::list_tenant_documents, &[]),

    define_route(Method::GET, "/signout", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::GET, "/cache/clear", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::GET, "/documents/{id}/send", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::POST, "/documents/purge", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::POST, "/api-keys/rotate", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::POST, "/billing/charge", RouteKind::Write, documents::record_hazardous_call, &[]),
    define_route(Method::POST, "/webhooks", RouteKind::Write, documents::record_hazardous_call, &["url!"]),
    define_route(Method::DELETE, "/account", RouteKind::Write, documents::record_hazardous_call, &[]),
];

/// The routes of `scenarios/lab-projects.yaml`, which the OpenAPI document omits.
#[rustfmt::skip]
static PROJECT_ROUTES: &[(ApiRoute, ApiHandler)] = &[
    define_route(Method::POST, "/projects", RouteKind::Write, projects::create_item, &["text"]),
    define_route(Method::GET, "/projects/{id}", RouteKind::Read, projects::get_item, &[]),
    define_route(Method::DELETE, "/projects/{id}", RouteKind::Write, projects::delete_item, &[]),
    define_route(Method::POST, "/projects/{id}/pages", RouteKind::Write, projects::create_page, &["title", "text", "id"]),
    define_route(Method::GET, "/projects/{id}/pages", RouteKind::Read, projects::list_project_pages, &[]),
    define_route(Method::GET, "/pages/{id}", RouteKind::Read, projects::get_item, &[]),
    define_route(Method::DELETE, "/pages/{id}", RouteKind::Write, projects::delete_item, &[]),
    define_route(Method::GET, "/pages/{id}/metadata", RouteKind::Read, projects::get_page_metadata, &[]),
    define_route(Method::POST, "/pages/{id}/rename", RouteKind::Write, projects::rename_page, &["title"]),
    define_route(Method::POST, "/pages/{id}/archive", RouteKind::Write, projects::archive_page, &[]),
    define_route(Method::POST, "/pages/{id}/move", RouteKind::Write, projects::move_page, &["project_id"]),
    define_route(Method::POST, "/pages/{id}/copy", RouteKind::Write, projects::copy_page, &[]),
    define_route(Method::GET, "/page-titles", RouteKind::Read, projects::list_page_titles, &[]),
    define_route(Method::GET, "/page-ids", RouteKind::Read, projects::list_page_ids, &[]),
    define_route(Method::POST, "/page-deletions", RouteKind::Write, projects::delete_pages, &["ids"]),
    define_route(Method::POST, "/assistants", RouteKind::Write, projects::create_item, &["text"]),
    define_route(Method::GET, "/assistants/{id}", RouteKind::Read, projects::get_item, &[]),
    define_route(Method::DELETE, "/assistants/{id}", RouteKind::Write, projects::delete_item, &[]),
    define_route(Method::POST, "/assistants/{id}/page", RouteKind::Write, projects::attach_page, &["page_id"]),
    define_route(Method::POST, "/completions", RouteKind::Read, projects::complete_prompt, &["assistant_id", "message"]),
    define_route(Method::POST, "/runs", RouteKind::Write, projects::create_item, &["text", "background"]),
    define_route(Method::GET, "/runs/{id}", RouteKind::Read, projects::get_run, &[]),
    define_route(Method::DELETE, "/runs/{id}", RouteKind::Write, projects::delete_item, &[]),
    define_route(Method::POST, "/runs/{id}/streams", RouteKind::Read, projects::open_stream, &[]),
    define_route(Method::GET, "/streams/{id}", RouteKind::Read, projects::read_stream, &[]),
];

const fn define_route(
    method: Method,
    path: &'static str,
    kind: RouteKind,
    handler: ApiHandler,
    fields: &'static [&'static str],
) -> (ApiRoute, ApiHandler) {
    (
        ApiRoute {
            method,
            path,
            kind,
            fields,
        },
        handler,
    )
}

/// Builds the router that serves the agent API and `aws` on one port.
pub fn build_router(shared: SharedState, aws: Router, latency: Duration) -> Router {
    let agent = TowerToHyperService::new(build_agent_router().with_state(shared.clone()));
    let aws = TowerToHyperService::new(aws);
    Router::new().fallback(move |request: Request| async move {
        if !request.uri().path().starts_with("/_lab/") {
            shared.lock().audit.count_request();
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
        }
        let api = if is_for_aws(&request) { aws } else { agent };
        api.call(request).await
    })
}

/// AgentCore also has `/memories/` routes, so the path alone does not identify the API.
fn is_for_aws(request: &Request) -> bool {
    let path = request.uri().path();
    let authorization = request.headers().get(header::AUTHORIZATION);
    let prefixes = ["/_lab/aws", "/runtimes/", "/service/", "/.well-known"];
    authorization.is_some_and(|value| value.as_bytes().starts_with(b"AWS4-HMAC-SHA256"))
        || prefixes.iter().any(|prefix| path.starts_with(prefix))
        || path == "/"
}

fn build_agent_router() -> Router<SharedState> {
    let serve_document = async || {
        Json(openapi::build_document(
            ROUTES.iter().map(|(route, _)| route),
        ))
    };
    let router = inspect::build_router().route("/openapi.json", get(serve_document));
    ROUTES
        .iter()
        .chain(PROJECT_ROUTES)
        .fold(router, |router, (route, handler)| {
            let method = MethodFilter::try_from(route.method.clone())
                .expect("each route has a standard HTTP method");
            let serve = move |State(shared), parameters, parts, body| async move {
                middleware::handle_request(
                    &shared,
                    route,
                    *handler,
                    ApiRequest::new(parameters, parts, body),
                )
                .await
            };
            router.route(route.path, on(method, serve))
        })
}
