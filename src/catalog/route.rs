//! Path templates, and how they match requests and `exclude` patterns.

use std::cmp::Reverse;

use super::error::CatalogError;

pub const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];
const MAX_PATH_BYTES: usize = 1024;

pub fn iter_segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// Splits a path segment into the prefix, the parameter name and the suffix.
pub fn split_parameter(segment: &str) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = segment.split_once('{')?;
    let (name, _) = rest.split_once('}')?;
    Some((prefix, name, rest.rsplit('}').next()?))
}

/// Converts `:id`, `<id>` and `{id:path}` to `{id}`, and drops a query or a fragment. Returns `None`
/// for a path that could leave the base URL, or that has characters with a meaning in a template.
pub fn normalize_path(path: &str) -> Option<String> {
    let path = path.split(['?', '#']).next()?;
    let is_literal =
        |text: &str| (text.chars()).all(|c| c.is_alphanumeric() || "_-.:~@$*+=,()".contains(c));
    let normalize_segment = |segment: &str| {
        let name = (segment.strip_prefix(':')).or(segment
            .strip_circumfix('<', '>')
            .and_then(|name| name.rsplit(':').next()));
        let parts = name.map(|name| ("", name, "")).or(split_parameter(segment));
        match parts {
            Some((prefix, name, suffix)) => {
                let name = name.split(':').next()?.trim_matches(['*', '+']);
                (!name.is_empty() && [prefix, name, suffix].into_iter().all(is_literal))
                    .then(|| format!("{prefix}{{{name}}}{suffix}"))
            }
            None => {
                (is_literal(segment) && ![".", ".."].contains(&segment)).then(|| segment.into())
            }
        }
    };
    let is_valid = path.starts_with('/') && !path.starts_with("//") && path.len() <= MAX_PATH_BYTES;
    let segments: Option<Vec<String>> = path.split('/').map(normalize_segment).collect();
    segments
        .filter(|_| is_valid)
        .map(|segments| segments.join("/"))
}

/// Returns `path` without its parameter names and trailing slash.
pub fn erase_parameter_names(path: &str) -> String {
    let erase = |segment| match split_parameter(segment) {
        Some((prefix, _, suffix)) => format!("/{prefix}{{}}{suffix}"),
        None => format!("/{segment}"),
    };
    iter_segments(path).map(erase).collect()
}

/// Scores the template `path` against the end of `url_segments`, which may start with a base path.
/// More literal segments score higher, then an equal segment count, then a shorter `path`.
pub fn score_path(path: &str, url_segments: &[&str]) -> Option<(usize, bool, Reverse<usize>)> {
    let expected: Vec<_> = iter_segments(path).collect();
    let tail = &url_segments[url_segments.len().checked_sub(expected.len())?..];
    let mut literal_count = 0;
    for (expected, actual) in expected.iter().zip(tail) {
        match split_parameter(expected) {
            Some((prefix, _, suffix)) if actual.starts_with(prefix) && actual.ends_with(suffix) => {
                literal_count += usize::from(!suffix.is_empty());
            }
            None if expected == actual => literal_count += 1,
            _ => return None,
        }
    }
    let is_full_match = expected.len() == url_segments.len();
    (is_full_match || literal_count > 0).then_some((
        literal_count,
        is_full_match,
        Reverse(expected.len()),
    ))
}

/// An entry of `exclude`: an optional method, and a path in which `*` matches any text. Parameter
/// names are ignored, and `/admin/*` also matches `/admin`.
#[derive(Debug, Clone)]
pub struct RoutePattern {
    method: Option<String>,
    path: regex::Regex,
}

impl RoutePattern {
    pub fn parse(text: &str) -> Result<Self, CatalogError> {
        let (method, path) = match Vec::from_iter(text.split_whitespace())[..] {
            [path] | ["*", path] => (None, path),
            [method, path] => (Some(parse_method(method)?), path),
            _ => return Err(CatalogError::InvalidRoute),
        };
        let path = match path.starts_with('*') {
            true => normalize_path(&format!("/{path}")),
            false => normalize_path(path),
        };
        let pattern = regex::escape(&erase_parameter_names(
            &path.ok_or(CatalogError::InvalidRoute)?,
        ));
        let pattern = pattern.replace(r"/\*/", "(/.*)?/").replace(r"\*", ".*");
        let pattern = match pattern.strip_suffix("/.*") {
            Some(parent) => format!("^{parent}(/.*)?$"),
            None => format!("^{pattern}$"),
        };
        let path = regex::Regex::new(&pattern).map_err(|_| CatalogError::InvalidRoute)?;
        Ok(Self { method, path })
    }

    pub(super) fn matches_route(&self, method: &str, path: &str) -> bool {
        self.method
            .as_ref()
            .is_none_or(|expected| expected == method)
            && self.path.is_match(&erase_parameter_names(path))
    }
}

pub fn parse_method(text: &str) -> Result<String, CatalogError> {
    Some(text.to_uppercase())
        .filter(|method| METHODS.contains(&method.as_str()))
        .ok_or(CatalogError::InvalidRoute)
}
