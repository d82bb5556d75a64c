//! The inputs of every transport's loader, and the loading of an HTTP endpoint.

use super::context::RequestDefaults;
use super::template_parser::TemplateParser;
use super::url::UrlRegistry;
use crate::scenario::error::LoadResult;
use crate::scenario::http::Endpoint;
use crate::scenario::raw::{self, Located, Text};

/// One step's keys, with the settings that it inherits.
pub struct StepInput<'a> {
    pub raw: &'a Located<raw::Request>,
    pub defaults: &'a RequestDefaults<'a>,
    pub urls: &'a UrlRegistry,
}

/// Loads the URL `target` with the step's query and headers. The step's own headers override
/// inherited ones.
pub fn load_endpoint(
    parser: &mut TemplateParser<'_>,
    target: &Text,
    step: &StepInput<'_>,
) -> LoadResult<Endpoint> {
    let own_headers = parser.parse_headers(step.raw.headers.as_deref())?;
    let mut headers = parser.parse_headers(step.defaults.headers)?;
    headers.retain(|(name, _)| {
        !own_headers
            .iter()
            .any(|(own_name, _)| own_name.eq_ignore_ascii_case(name))
    });
    headers.extend(own_headers);
    Ok(Endpoint {
        url: step
            .urls
            .parse_url(parser, target, step.defaults.base_url)?,
        query: parser.parse_form_fields(step.raw.query.as_deref())?,
        headers,
    })
}
