//! What is sent to the URL in `Link: rel="next"`.

use serde_json::json;

use super::harness::{Harness, ImmediateRetries, JWT};
use super::stub_server::{StubResponse, StubServer};
use crate::history::{ResponseClass, TransportError};
use crate::transport::{RequestOverrides, TransportCall};

/// Sends `link` on every page that has no `page` parameter.
fn start_server(link: impl Into<String>) -> StubServer {
    let link = link.into();
    StubServer::start(move |request| match request.get_query_parameter("page") {
        None => StubResponse::from_json(json!([1])).with_header("link", &link),
        Some(_) => StubResponse::from_json(json!([2])),
    })
}

#[tokio::test]
async fn later_pages_keep_credentials_overrides_and_slots() {
    let server =
        start_server(r#"</a,b>; title="rel=next, x"; rel=prev, </notes?page=2>; rel="last Next""#);
    let harness = Harness::new(
        &server.url,
        JWT,
        "{ http: 'GET /notes?user={{ actor }}&offset=0' }",
    );
    let overrides = RequestOverrides {
        headers: vec![("x-tenant".into(), "globex".into())],
        query: vec![("tenant".into(), "globex".into())],
        ..RequestOverrides::default()
    };
    assert_eq!(
        harness
            .send_with_overrides(overrides)
            .await
            .observation
            .request_count,
        2
    );
    let last = server.get_last_request();
    assert_eq!(last.target, "/notes?page=2&user=alice&tenant=globex");
    assert_eq!(last.get_header("x-tenant"), "globex");
    assert_eq!(
        last.get_bearer_token(),
        server.get_requests()[0].get_bearer_token()
    );
}

#[tokio::test]
async fn does_not_contact_an_unnamed_host() {
    let other = start_server("");
    let server = start_server(format!("<{}/notes?page=2>; rel=next", other.url));
    assert_eq!(
        Harness::for_get_request(&server.url)
            .send_for_outcome()
            .await,
        ResponseClass::Failed(TransportError::UntrustedHost)
    );
    assert!(other.get_requests().is_empty());
}

#[tokio::test]
async fn does_not_follow_the_link_of_a_write_or_to_another_object() {
    let server = start_server("</notes/n2>; rel=next");
    let (harness, overrides) = (
        Harness::for_get_request(&server.url),
        RequestOverrides::default(),
    );
    let write = TransportCall {
        commits: true,
        ..harness.create_call(&overrides)
    };
    let observation = harness
        .alice
        .send_call(write, &ImmediateRetries)
        .await
        .observation;
    assert_eq!(observation.class, ResponseClass::Success);
    let get = Harness::new(&server.url, "", "{ http: 'GET /notes/{{ id }}' }");
    assert_eq!(get.send_for_outcome().await, ResponseClass::Success);
    assert_eq!(server.get_requests().len(), 2);
}
