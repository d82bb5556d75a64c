//! Parses and validates a scenario file into a typed [`Scenario`].

mod action;
mod api;
mod aws_partition;
mod bindings;
mod credentials;
mod derived_requests;
mod document;
mod error;
mod http;
mod load;
mod model;
pub mod openapi;
mod raw;
mod redact;
mod request;
mod response;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod transports;

pub use self::http::*;
pub use action::Action;
pub use api::{ApiDocument, DocumentLocation, SWEEP_STORE_NAME};
pub use aws_partition::{format_aws_host, strip_aws_suffix};
pub use bindings::{Binding, Bindings, Fields, RenderContext, value_to_text};
pub use credentials::*;
pub use document::{MetricSettings, Scenario};
pub use error::ScenarioError;
pub use model::*;
pub use request::*;
pub use response::*;
pub use source::list_required_env_variables;
pub use template::{BATCH_VARIABLE, JsonTemplate, RenderedPart, Template, TemplateError};
pub use transports::*;

/// Returns the JSON Schema of a scenario file.
pub fn generate_json_schema() -> String {
    let settings = schemars::generate::SchemaSettings::draft07();
    let root = settings
        .into_generator()
        .into_root_schema_for::<raw::ScenarioFile>();
    format!("{:#}\n", root.as_value())
}
