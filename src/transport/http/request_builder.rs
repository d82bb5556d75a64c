//! Renders an HTTP request, without its credentials.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::auth::create_header_error;
use crate::history::TransportError;
use crate::scenario::{
    Binding, BodyTemplate, Endpoint, HttpAction, MultipartTemplate, RenderContext, RenderedPart,
    Template, value_to_text,
};
use crate::transport::render::{Pairs, RequestRenderer, render_named_texts, render_pairs};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// Fixed, so that one request always has the same bytes.
const BOUNDARY: &str = "scopeleak-5f0c9e1b7a3d4c62";
/// The placeholder for an absent value while a URL is rendered.
const ABSENT: &str = "\0";

#[derive(Clone)]
pub struct HttpRequest {
    pub method: Method,
    /// As text, because parsing would collapse its dot segments.
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Detects a complete response in a stream that stays open.
    pub is_complete: Option<fn(&[u8]) -> bool>,
    /// A stream that may never end counts as complete after this long.
    pub max_stream_time: Option<Duration>,
    /// The headers that request a protocol upgrade. They are hop-by-hop, and so are not signed.
    pub upgrade_headers: Option<HeaderMap>,
    /// The body of a successful event stream is left unread, for the caller.
    pub keeps_stream: bool,
}

impl HttpRequest {
    /// An override is not applied to any of `credential_headers`.
    pub fn render(
        request: &HttpAction,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<Self, TransportError> {
        let body = request
            .body
            .as_ref()
            .map(|body| encode_body(body, renderer))
            .transpose()?;
        let rendered = Self::render_without_body(
            request.method.clone(),
            &request.endpoint,
            renderer,
            credential_headers,
        )?;
        Ok(match body {
            Some((content_type, body)) => rendered.with_body(content_type, body),
            None => rendered,
        })
    }

    /// Renders a request without a body.
    pub fn render_without_body(
        method: Method,
        endpoint: &Endpoint,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<Self, TransportError> {
        Ok(Self {
            method,
            url: render_url(endpoint, renderer)?,
            headers: render_headers(endpoint, renderer, credential_headers)?,
            body: Bytes::new(),
            is_complete: None,
            max_stream_time: None,
            upgrade_headers: None,
            keeps_stream: false,
        })
    }

    pub fn convert_to_get(&mut self) {
        self.method = Method::GET;
        self.body.clear();
        self.headers.remove(CONTENT_TYPE);
    }

    /// For a request to another origin: any header from the scenario may be a secret.
    pub fn remove_private_headers(&mut self) {
        let kept =
            [CONTENT_TYPE, ACCEPT].map(|name| Some((name.clone(), self.headers.remove(name)?)));
        self.headers = kept.into_iter().flatten().collect();
    }

    pub fn with_body(mut self, content_type: &'static str, body: String) -> Self {
        (self.headers.entry(CONTENT_TYPE)).or_insert(HeaderValue::from_static(content_type));
        self.body = body.into();
        self
    }
}

fn render_url(
    endpoint: &Endpoint,
    renderer: &mut RequestRenderer<'_>,
) -> Result<String, TransportError> {
    let mut url = render_url_with_placeholders(&endpoint.url, renderer.context)?;
    let overrides = renderer.overrides;
    let changes_query = overrides.duplicate_fields.is_some()
        || overrides.uses_min_page_size
        || !overrides.query.is_empty();
    // A query in the URL itself may be signed, so it is parsed and rebuilt only if it must change.
    let rebuilds_query = url.contains('?') && (changes_query || url.contains(ABSENT));
    if rebuilds_query {
        url.truncate(url.find('?').unwrap_or(url.len()));
    }
    let mut query = renderer.render_with_duplicates(|context| {
        let mut query = if rebuilds_query {
            parse_query(&render_url_with_placeholders(&endpoint.url, context)?)
        } else {
            Pairs::new()
        };
        query.extend(render_pairs(&endpoint.query, context)?);
        Ok(query)
    })?;
    renderer.minimize_page_size_in_pairs(&mut query);
    if !std::mem::replace(&mut renderer.is_page_size_final, true) {
        query.push(("limit".into(), "1".into()));
    }
    for claim in &overrides.query {
        if !renderer.can_skip_overrides() && query.iter().all(|(name, _)| *name != claim.0) {
            query.push(claim.clone());
            renderer.has_applied_override = true;
        }
    }
    if url.contains(ABSENT) {
        url = url.replace(ABSENT, "");
    }
    if !query.is_empty() {
        url.push(if url.contains('?') { '&' } else { '?' });
        write_pairs(&mut url, &query);
    }
    Ok(url)
}

/// Renders a URL with each value as one segment, except that a namespace keeps its slashes.
pub fn render_url_template(
    template: &Template,
    context: RenderContext<'_>,
) -> Result<String, TransportError> {
    Ok(render_url_with_placeholders(template, context)?.replace(ABSENT, ""))
}

/// Like `render_url_template`, but keeps an `ABSENT` placeholder for each absent value.
fn render_url_with_placeholders(
    template: &Template,
    context: RenderContext<'_>,
) -> Result<String, TransportError> {
    let is_namespace = |value: &Value| matches!(context.bindings.get("namespace"), Some(Binding::Value(namespace)) if std::ptr::eq(namespace, value));
    let mut url = String::with_capacity(128);
    for piece in template.render_parts(context) {
        match piece? {
            RenderedPart::Literal(text) => url += &text,
            RenderedPart::Raw(value) => url += &value_to_text(&value),
            RenderedPart::Absent => url += ABSENT,
            RenderedPart::Value(value) => match &*value {
                Value::Array(items) => push_segments(&mut url, items.iter().map(value_to_text)),
                Value::String(path) if is_namespace(&value) => {
                    push_segments(&mut url, path.split('/').map(Cow::from))
                }
                other => url += &escape_segment(&value_to_text(other)),
            },
        }
    }
    Ok(url)
}

fn push_segments<'a>(url: &mut String, segments: impl Iterator<Item = Cow<'a, str>>) {
    for (index, text) in segments.enumerate() {
        url.extend((index > 0).then_some('/'));
        *url += &escape_segment(&text);
    }
}

fn escape_segment(value: &str) -> Cow<'_, str> {
    match value {
        "." => "%2E".into(),
        ".." => "%2E%2E".into(),
        _ => utf8_percent_encode(value, RESERVED).into(),
    }
}

fn parse_query(url: &str) -> Pairs {
    let decode = |text: &str| {
        percent_decode_str(&text.replace('+', " "))
            .decode_utf8_lossy()
            .replace(ABSENT, "")
    };
    let query = url.split_once('?').map_or("", |(_, query)| query);
    (query.split('&').filter(|pair| !pair.is_empty()))
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .filter(|(_, value)| *value != ABSENT)
        .map(|(name, value)| (decode(name), decode(value)))
        .collect()
}

fn write_pairs(text: &mut String, pairs: &Pairs) {
    for (index, (name, value)) in pairs.iter().enumerate() {
        text.extend((index > 0).then_some('&'));
        text.extend(utf8_percent_encode(name, RESERVED));
        text.push('=');
        text.extend(utf8_percent_encode(value, RESERVED));
    }
}

fn render_headers(
    endpoint: &Endpoint,
    renderer: &mut RequestRenderer<'_>,
    credential_headers: &HeaderMap,
) -> Result<HeaderMap, TransportError> {
    let parse = |name: &str, value: &str| {
        let value = HeaderValue::from_str(value.trim_end_matches(['\r', '\n']));
        HeaderName::try_from(name).ok().zip(value.ok())
    };
    let mut headers = HeaderMap::new();
    for (name, value) in
        renderer.render_with_duplicates(|context| render_named_texts(&endpoint.headers, context))?
    {
        let (name, value) = parse(&name, &value).ok_or_else(|| create_header_error(&name))?;
        headers.append(name, value);
    }
    let overrides = renderer.overrides;
    let claims = overrides
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value));
    let claims = claims.chain(
        overrides
            .resume_after
            .iter()
            .map(|id| ("last-event-id", id)),
    );
    for (name, value) in claims.filter_map(|(name, value)| parse(name, value)) {
        if !headers.contains_key(&name) && !credential_headers.contains_key(&name) {
            headers.insert(name, value);
            renderer.has_applied_override = true;
        }
        if renderer.can_skip_overrides() {
            break;
        }
    }
    Ok(headers)
}

/// Returns the content type and the text of `body`.
fn encode_body(
    body: &BodyTemplate,
    renderer: &mut RequestRenderer<'_>,
) -> Result<(&'static str, String), TransportError> {
    Ok(match body {
        BodyTemplate::Json(template) => (
            "application/json",
            renderer.render_json(template)?.to_text(),
        ),
        BodyTemplate::Text(template) => (
            "text/plain; charset=utf-8",
            template.render_text(renderer.context)?,
        ),
        BodyTemplate::Form(fields) => {
            let mut form =
                renderer.render_with_duplicates(|context| render_pairs(fields, context))?;
            renderer.apply_form_overrides(&mut form);
            renderer.minimize_page_size_in_pairs(&mut form);
            let mut text = String::new();
            write_pairs(&mut text, &form);
            ("application/x-www-form-urlencoded", text)
        }
        BodyTemplate::Multipart(parts) => (
            "multipart/form-data; boundary=scopeleak-5f0c9e1b7a3d4c62",
            encode_multipart(parts, renderer)?,
        ),
    })
}

fn encode_multipart(
    parts: &[(String, MultipartTemplate)],
    renderer: &mut RequestRenderer<'_>,
) -> Result<String, TransportError> {
    let mut contents = renderer.render_with_duplicates(|context| {
        let mut contents = Pairs::new();
        for (name, part) in parts {
            let content = part.content.render_value(context)?;
            contents.extend(content.map(|content| (name.clone(), value_to_text(&content).into())));
        }
        Ok(contents)
    })?;
    renderer.apply_form_overrides(&mut contents);
    let escape_name = |text: &str| {
        text.replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let mut text = String::new();
    for (name, content) in &contents {
        let part = parts
            .iter()
            .find(|(part_name, _)| part_name == name)
            .map(|(_, part)| part);
        let _ = write!(
            text,
            "--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{}\"",
            escape_name(name)
        );
        let filename = part.and_then(|part| part.filename.as_ref());
        if let Some(filename) = filename {
            let _ = write!(
                text,
                "; filename=\"{}\"",
                escape_name(&filename.render_text(renderer.context)?)
            );
        }
        let content_type = part.and_then(|part| part.content_type.as_deref());
        if let Some(content_type) = content_type.or(filename.map(|_| "text/plain")) {
            let _ = write!(text, "\r\nContent-Type: {content_type}");
        }
        let _ = write!(text, "\r\n\r\n{content}\r\n");
    }
    Ok(text + "--" + BOUNDARY + "--\r\n")
}
