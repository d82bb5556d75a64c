//! Paging by URL: reads `Link` headers, and turns a first page's request into a later page's.

use std::sync::LazyLock;

use http::header::LINK;
use http::{HeaderMap, Method};
use regex::Regex;
use url::Url;

use super::request_builder::HttpRequest;
use super::route::HttpRoute;
use crate::history::TransportError;
use crate::scenario::Endpoint;
use crate::transport::attempt::AttemptContext;
use crate::transport::call::RequestOverrides;

/// Replaces each variable in the outline of a URL template.
const PLACEHOLDER: &str = "\0";

/// The target of the first RFC 8288 link whose relation types include `next`.
pub fn find_next_link(headers: &HeaderMap) -> Option<String> {
    static LINK_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^,"<])*)"#).expect("a valid pattern")
    });
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([\w*-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^;]*)"#).expect("a valid pattern")
    });
    let is_next = |parameters: &str| {
        let mut parameters = PARAMETER.captures_iter(parameters);
        let relation = parameters.find(|parameter| parameter[1].eq_ignore_ascii_case("rel"));
        relation.is_some_and(|relation| {
            let mut types = relation[2].split([' ', '\t', '"', '\'']);
            types.any(|name| name.eq_ignore_ascii_case("next"))
        })
    };
    headers.get_all(LINK).iter().find_map(|value| {
        let text = String::from_utf8_lossy(value.as_bytes());
        let mut links = LINK_VALUE.captures_iter(&text);
        let link = links.find(|link| is_next(&link[2]))?;
        Some(link[1].trim().to_owned()).filter(|target| !target.is_empty())
    })
}

/// True if `next` replaces the id that ends the path of `current`: another object, not a page.
pub fn is_sibling_object(endpoint: &Endpoint, current: &Url, next: &Url) -> bool {
    let outline = endpoint.url.to_pattern(|_| PLACEHOLDER.into());
    let path = outline.split('?').next().unwrap_or_default();
    let segments = (current.path().rsplit_once('/')).zip(next.path().rsplit_once('/'));
    path.ends_with(PLACEHOLDER)
        && segments.is_some_and(|(current, next)| current.0 == next.0 && current.1 != next.1)
}

/// The route to `page_url`. `request` keeps the first page's headers and body, with their
/// overrides.
pub(super) fn route_to_page(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    first: &HttpRoute,
    page_url: &str,
    request: &mut HttpRequest,
) -> Result<HttpRoute, TransportError> {
    let mut route = first.follow_redirect(attempt, page_url)?;
    // A URL that the target chose must not receive a method that could change state.
    if route.url.path() != first.url.path() && request.method != Method::GET {
        request.convert_to_get();
    }
    if route.is_trusted {
        restore_query(endpoint, attempt.overrides, &first.url, &mut route.url);
    } else {
        request.remove_private_headers();
    }
    Ok(route)
}

/// Adds the first page's overrides, slots and credentials to the query of `next` where it lacks
/// them.
fn restore_query(endpoint: &Endpoint, overrides: &RequestOverrides, first: &Url, next: &mut Url) {
    let first_pairs: Vec<_> = first.query_pairs().into_owned().collect();
    let mut pairs: Vec<_> = next.query_pairs().into_owned().collect();
    let original_pairs = pairs.clone();
    let variable_names = list_variable_parameters(endpoint);
    for (name, _) in &first_pairs {
        let is_named = |pair: &&(String, String)| pair.0 == *name;
        let expected: Vec<_> = first_pairs.iter().filter(is_named).cloned().collect();
        let actual: Vec<_> = pairs.iter().filter(is_named).cloned().collect();
        let is_claim = overrides.query.iter().any(|claim| claim == &expected[0])
            || overrides.duplicate_fields.is_some() && expected.len() > 1;
        if is_claim && actual != expected || actual.is_empty() && variable_names.contains(name) {
            pairs.retain(|pair| pair.0 != *name);
            pairs.extend(expected);
        }
    }
    // An unchanged query keeps its exact bytes, which may be signed.
    if pairs != original_pairs {
        next.query_pairs_mut().clear().extend_pairs(pairs);
    }
}

/// The names of the query parameters that read a variable other than a paging position.
fn list_variable_parameters(endpoint: &Endpoint) -> Vec<String> {
    let is_position = |name: &str| matches!(name, "cursor" | "now");
    let outline =
        endpoint.url.to_pattern(
            |variables| match variables.iter().any(|name| is_position(name)) {
                true => String::new(),
                false => PLACEHOLDER.into(),
            },
        );
    let inline_query = outline.split_once('?').map_or("", |(_, query)| query);
    let inline_names = url::form_urlencoded::parse(inline_query.as_bytes())
        .filter(|(_, value)| value.contains(PLACEHOLDER))
        .map(|(name, _)| name.into_owned());
    let listed = endpoint.query.iter().filter(|(_, template)| {
        let variables = template.list_variables();
        !variables.is_empty() && !variables.into_iter().any(is_position)
    });
    inline_names
        .chain(listed.map(|(name, _)| name.clone()))
        .collect()
}
