//! Sends a request, reads its response, and follows redirects.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, USER_AGENT,
};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use hyper::ext::ReasonPhrase;
use serde_json::Value;
use tokio::task::JoinSet;

use super::client_pool::{HttpClientPool, create_client};
use super::next_page::route_to_page;
use super::request_builder::HttpRequest;
use super::route::{HttpRoute, get_origin};
use super::version::{HttpVersion, detect_http2_only, select_version};
use super::{decode, raw_connection, sigv4};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Binding, Endpoint, Fields};
use crate::transport::admission::headers::parse_retry_delay;
use crate::transport::attempt::AttemptContext;
use crate::transport::body_reader::BodyReader;
use crate::transport::classify;
use crate::transport::response::{AttemptResponse, UnreadBody};
use crate::transport::tls::classify_connection_error;

const MAX_REDIRECTS: u32 = 10;

pub async fn send_request(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    mut request: HttpRequest,
) -> AttemptResponse {
    let route =
        HttpRoute::new(attempt, endpoint, &request.url).and_then(|first| match attempt.page_url {
            Some(page_url) => route_to_page(attempt, endpoint, &first, page_url, &mut request),
            None => Ok(first),
        });
    let mut route = match route {
        Ok(route) => route,
        Err(fault) => return fault.into(),
    };
    let mut response = send_once(attempt, &route, &request).await;
    while let (Some(status @ (301..=303 | 307 | 308)), ResponseClass::Success) =
        (response.status, &response.outcome)
    {
        let captures = &attempt.step.captures;
        let redirect_captures = Fields::from_iter(captures.iter().filter_map(|capture| {
            Some((capture.name.clone(), response.extract_capture(capture)?))
        }));
        let next = match response.get_header("location") {
            None => Err(TransportError::Unreadable),
            Some(_) if response.earlier_request_count == MAX_REDIRECTS => {
                Err(TransportError::RedirectLoop)
            }
            Some(location) => route.follow_redirect(attempt, location),
        };
        match next {
            Ok(next) => route = next,
            // A login or a write has its result, such as a code in `Location`, and needs no more.
            Err(TransportError::UntrustedHost)
                if attempt.call.commits
                    && !captures.is_empty()
                    && redirect_captures.len() == captures.len() =>
            {
                break;
            }
            Err(fault) => {
                response.record_failure(fault);
                break;
            }
        }
        if status == 303 || (status < 303 && request.method == Method::POST) {
            request.convert_to_get();
        }
        if !route.is_trusted {
            request.remove_private_headers();
        }
        let next = async { Ok(send_once(attempt, &route, &request).await) };
        response = Box::pin(response.chain_request(attempt.admission, next)).await;
        response.redirect_captures = redirect_captures;
    }
    response.url = Some(route.url);
    response
}

async fn send_once(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    request: &HttpRequest,
) -> AttemptResponse {
    let mut reader = BodyReader::new(attempt.shared);
    reader.capture_watch = attempt.overrides.capture_watch.as_deref();
    let mut head = None;
    let transfer = async {
        let version = select_version(attempt, route, request);
        let result =
            transfer_request(attempt, route, version, request, &mut head, &mut reader).await;
        if version != HttpVersion::Http1
            || !detect_http2_only(attempt, route, head.as_ref(), &result).await
            || select_version(attempt, route, request) == version
        {
            return result;
        }
        (head, reader) = (None, BodyReader::new(attempt.shared));
        let version = HttpVersion::Http2PriorKnowledge;
        Box::pin(transfer_request(
            attempt,
            route,
            version,
            request,
            &mut head,
            &mut reader,
        ))
        .await
    };
    if let Err(fault) = (tokio::time::timeout(attempt.timeout(), transfer).await)
        .unwrap_or(Err(TransportError::Timeout))
    {
        reader.record_failure(fault);
    }
    let Some(head) = head else {
        return reader.finish(ResponseClass::Success, "", attempt.parse_options);
    };
    if let Some(jar) = attempt.cookie_jar {
        jar.store_cookies(&head.headers, &route.url);
    }
    build_response(attempt, head, reader)
}

/// Builds the response from `head` and from the body that `reader` has read.
pub fn build_response(
    attempt: &AttemptContext<'_>,
    mut head: Parts,
    reader: BodyReader<'_>,
) -> AttemptResponse {
    let get_header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let retry_after = parse_retry_delay(&head.headers);
    let is_throttled = || {
        retry_after.is_some()
            || get_header("x-ratelimit-remaining") == Some("0")
            || get_header("x-amzn-errortype").is_some_and(|name| name.contains("Throttl"))
    };
    let outcome = match head.status.as_u16() {
        101 | 301..=303 | 307 | 308 => ResponseClass::Success,
        400 | 403 | 409 if is_throttled() => ResponseClass::Failed(TransportError::Throttled),
        status => classify::classify_status(status),
    };
    let mut response = reader.finish(
        outcome,
        get_header("content-type").unwrap_or_default(),
        attempt.parse_options,
    );
    response.status = Some(head.status.as_u16());
    response.retry_after = retry_after;
    response.service_request_id = get_header("x-amzn-requestid")
        .or(get_header("x-request-id"))
        .and_then(|id| id.parse().ok());
    response.headers = head.headers;
    response.stream = head.extensions.remove();
    response.upgrade = head.extensions.remove();
    let reason = head.extensions.get::<ReasonPhrase>();
    response.scan_headers(
        &attempt.shared.scanner,
        reason.map_or(b"", ReasonPhrase::as_bytes),
    );
    response
}

/// Fills `head` and `reader` incrementally, so that a timeout keeps the data already received.
async fn transfer_request(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    version: HttpVersion,
    rendered: &HttpRequest,
    head: &mut Option<Parts>,
    reader: &mut BodyReader<'_>,
) -> Result<(), TransportError> {
    let mut headers = build_headers(attempt, route, rendered);
    if route.is_trusted && (attempt.step.auth.as_ref()).is_some_and(|auth| auth.aws.is_some()) {
        let url = [get_origin(&route.url), route.target()].concat();
        Box::pin(sigv4::sign_request(attempt, &url, rendered, &mut headers)).await?;
    }
    let abort_after = attempt.overrides.abort_after;
    headers.extend(rendered.upgrade_headers.clone().unwrap_or_default());
    if route.raw_target.is_some() || abort_after.is_some() || rendered.upgrade_headers.is_some() {
        return Box::pin(async {
            let mut tasks = JoinSet::new();
            let request_parts = (rendered.method.clone(), headers, rendered.body.clone());
            let response =
                raw_connection::write_request(attempt, route, version, request_parts, &mut tasks)
                    .await?;
            let read = async { receive_response(response.await?, rendered, head, reader).await };
            let result = tokio::time::timeout(abort_after.unwrap_or(Duration::MAX), read).await;
            if head.as_ref().is_some_and(|head| head.status == 101) {
                // The connection's task ends when it has handed over the socket.
                tasks.detach_all();
            }
            tasks.shutdown().await;
            result.unwrap_or(Err(TransportError::Aborted))
        })
        .await;
    }
    let pool = attempt.shared.states.get_or_default::<HttpClientPool>();
    let (connections, identity_id) = (&pool.0, attempt.identity.id);
    let address = &format!("{} {}", version as u8, get_origin(&route.url));
    // A connection that presented a client certificate must not serve a request without
    // credentials.
    let is_pooled = !attempt.credentials.is_anonymous
        || attempt.shared.scenario.network.client_certificate.is_none();
    let is_pooled = is_pooled && !attempt.overrides.fresh_connection && !rendered.keeps_stream;
    let idle = is_pooled
        .then(|| connections.take_connection(identity_id, address))
        .flatten();
    let client = idle.map_or_else(|| create_client(attempt, route, version), Ok)?;
    let mut request_parts = reqwest::Request::new(rendered.method.clone(), route.url.clone());
    *request_parts.headers_mut() = headers;
    *request_parts.body_mut() = (!rendered.body.is_empty()).then(|| rendered.body.clone().into());
    let response = client.execute(request_parts).await.map_err(|error| {
        let fallback = if error.is_connect() {
            TransportError::Connect
        } else {
            TransportError::Truncated
        };
        classify_connection_error(&error, fallback)
    })?;
    receive_response(response.into(), rendered, head, reader).await?;
    if is_pooled {
        connections.put_connection(identity_id, address, client);
    }
    Ok(())
}

async fn receive_response(
    response: http::Response<reqwest::Body>,
    request: &HttpRequest,
    head: &mut Option<Parts>,
    reader: &mut BodyReader<'_>,
) -> Result<(), TransportError> {
    let (mut parts, body) = response.into_parts();
    if let Some(watch) = reader.capture_watch {
        watch.observe_head(&parts);
    }
    let is_event_stream = |value: &HeaderValue| value.as_bytes().starts_with(b"text/event-stream");
    if request.keeps_stream
        && parts.status.is_success()
        && parts.headers.get(CONTENT_TYPE).is_some_and(is_event_stream)
    {
        (parts.extensions).insert(UnreadBody(Arc::new(Mutex::new(Some(body)))));
        *head = Some(parts);
        return Ok(());
    }
    let read = decode::read_body(
        &head.insert(parts).headers,
        body,
        reader,
        request.is_complete,
    );
    match request.max_stream_time {
        Some(time) => tokio::time::timeout(time, read).await.unwrap_or(Ok(())),
        None => read.await,
    }
}

/// The request's headers, plus the credentials and default headers that it does not set.
fn build_headers(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    request: &HttpRequest,
) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(request.headers.len() + 10);
    for (name, value) in &request.headers {
        headers.append(name, value.clone());
    }
    let credentials = attempt.credentials;
    if route.is_trusted {
        for (name, value) in credentials
            .headers
            .iter()
            .filter(|(name, _)| !request.headers.contains_key(*name))
        {
            headers.append(name, value.clone());
        }
    }
    // Cookies ignore ports, so only a login request may send them to an untrusted origin.
    let jar = credentials
        .cookies
        .as_ref()
        .filter(|_| route.is_trusted || attempt.step.auth.is_none());
    if let Some(cookies) = jar.and_then(|jar| jar.get_header(&route.url)) {
        let values: Vec<_> = (headers.get_all(COOKIE).iter().chain([&cookies]))
            .map(HeaderValue::as_bytes)
            .collect();
        let joined = HeaderValue::from_bytes(&values.join(&b"; "[..]));
        headers.insert(COOKIE, joined.unwrap_or(cookies));
    }
    let mut add_header = |name: HeaderName, value: Option<HeaderValue>| {
        if let Some(value) = value {
            headers.entry(name).or_insert(value);
        }
    };
    add_header(
        AUTHORIZATION,
        raw_connection::get_url_credentials(&route.url).filter(|_| !credentials.is_anonymous),
    );
    add_header(USER_AGENT, Some(attempt.shared.user_agent.clone()));
    add_header(ACCEPT, Some(HeaderValue::from_static("*/*")));
    add_header(
        ACCEPT_ENCODING,
        Some(HeaderValue::from_static(decode::ACCEPTED_ENCODINGS)),
    );
    let needs_length = request.body.is_empty()
        && matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
    add_header(
        CONTENT_LENGTH,
        needs_length.then(|| HeaderValue::from_static("0")),
    );
    if let Some(Binding::Value(Value::String(id))) = attempt.context.bindings.get("request_id") {
        add_header(
            HeaderName::from_static("x-request-id"),
            HeaderValue::from_str(id).ok(),
        );
        add_header(
            HeaderName::from_static("traceparent"),
            format_traceparent(id),
        );
    }
    headers
}

/// The trace id is `request_id`, and the span id is its second half.
fn format_traceparent(request_id: &str) -> Option<HeaderValue> {
    let id = uuid::Uuid::try_parse(request_id).ok()?.simple();
    let mut buffer = uuid::Uuid::encode_buffer();
    let trace: &str = id.encode_lower(&mut buffer);
    ["00-", trace, "-", &trace[16..], "-01"]
        .concat()
        .try_into()
        .ok()
}
