//! Formats an HTTP request for a report, with a `curl` command that sends it.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue};
use regex::Regex;

use super::request_builder::HttpRequest;
use crate::history::RedactedRequest;
use crate::transport::call::TransportCall;
use crate::transport::shell::quote_word;

pub fn format_http_request(
    request: HttpRequest,
    mut headers: HeaderMap,
    call: TransportCall<'_>,
) -> RedactedRequest {
    headers.extend(request.headers);
    // These values come from an earlier response.
    for (name, variable) in [
        ("last-event-id", "${EVENT_ID}"),
        ("if-none-match", "${ETAG}"),
    ] {
        if let Some(value) = headers.get_mut(name) {
            *value = HeaderValue::from_static(variable);
        }
    }
    let url = unescape_variables(&request.url);
    let mut lines = vec![format!("{} {url}", request.method)];
    let mut command = format!(
        "curl --globoff --path-as-is -X {} {}",
        quote_word(request.method.as_str()),
        quote_word(&url)
    );
    for (name, value) in &headers {
        let line = format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()));
        command += &format!(" -H {}", quote_word(&line));
        lines.push(line);
    }
    if let Some(delay) = call.overrides.abort_after {
        command += &format!(" --max-time {:.3}", delay.as_secs_f64().max(0.001));
    }
    if !request.body.is_empty() {
        let body = unescape_variables(&String::from_utf8_lossy(&request.body));
        command += &format!(" --data-raw {}", quote_word(&body));
        lines.push(body);
    }
    RedactedRequest {
        lines,
        command: Some(command),
    }
}

/// Restores each `${NAME}` that URL rendering percent-encoded.
pub fn unescape_variables(text: &str) -> String {
    static ESCAPED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%24%7B([A-Za-z_][A-Za-z0-9_]*)%7D").expect("a valid pattern")
    });
    ESCAPED.replace_all(text, "$${$1}").into_owned()
}
