//! The keys that describe the whole API: `openapi`, `har`, `endpoints` and `exclude`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::action::Action;
use super::http::Endpoint;
use super::request::{Auth, Request, Step};
use super::template::Template;
use crate::catalog::{Catalog, RoutePattern};

/// The name under which reports list the operations that no store lists.
pub const SWEEP_STORE_NAME: &str = "endpoints";

#[derive(Default)]
pub struct ApiDescription {
    pub documents: Vec<ApiDocument>,
    pub endpoints: Catalog,
    pub exclusions: Vec<RoutePattern>,
    /// Set unless there is no document and no endpoint.
    pub base_url: Option<Template>,
    /// The top-level `timeout`.
    pub timeout: Option<Duration>,
    /// The line of the first of `openapi`, `har` and `endpoints`.
    pub line: u32,
}

pub struct ApiDocument {
    /// `openapi` or `har`.
    pub key: &'static str,
    pub location: DocumentLocation,
    pub line: u32,
}

pub enum DocumentLocation {
    File(PathBuf),
    Url(Template),
}

impl Request {
    /// A request of one step that the scenario does not list.
    pub fn from_action(action: Action, auth: Option<Arc<Auth>>, timeout: Duration) -> Self {
        let templates = action.list_templates();
        let names = templates
            .iter()
            .flat_map(|template| template.iter_variables());
        Self {
            line: 0,
            variables: names
                .filter_map(|name| Some(name.split('.').next()?.into()))
                .collect(),
            steps: vec![Step {
                action,
                auth,
                captures: Vec::new(),
                paging: None,
                until: Vec::new(),
                retry_if: Vec::new(),
                gone_if: None,
                timeout,
            }],
            as_operator: false,
            uses_model: false,
            writes: false,
            forged_fields: Vec::new(),
        }
    }
}

impl Step {
    /// The HTTP method and endpoint, if an API description could have the step.
    pub fn find_route(&self) -> Option<(&str, &Endpoint)> {
        self.action.to_api_route()
    }
}
