//! The parts of an HTTP request.

use super::bindings::iter_values;
use super::template::{JsonTemplate, Template};

/// The URL, query parameters and headers of an HTTP request.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// An absolute URL, with `base_url` applied. It may contain a query string.
    pub url: Template,
    pub query: Vec<(String, JsonTemplate)>,
    pub headers: Vec<(String, Template)>,
}

impl Endpoint {
    pub(super) fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        std::iter::once(&self.url)
            .chain(iter_values(&self.query).flat_map(JsonTemplate::list_templates))
            .chain(iter_values(&self.headers))
    }
}

#[derive(Clone, Debug)]
pub struct HttpAction {
    pub method: http::Method,
    pub endpoint: Endpoint,
    pub body: Option<BodyTemplate>,
}

#[derive(Clone, Debug)]
pub enum BodyTemplate {
    Json(JsonTemplate),
    Form(Vec<(String, JsonTemplate)>),
    Text(Template),
    Multipart(Vec<(String, MultipartTemplate)>),
}

#[derive(Clone, Debug)]
pub struct MultipartTemplate {
    pub filename: Option<Template>,
    pub content_type: Option<String>,
    pub content: Template,
}
