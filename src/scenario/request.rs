//! A legitimate request as a template, and its credentials.
//!
//! The types are mutually recursive: a step has an `Auth`, whose login is a `Request`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::action::Action;
use super::bindings::iter_values;
use super::credentials::{AwsAuthConfig, JwtConfig, OAuth2Config};
use super::response::{Capture, GoneCondition, Paging};
use super::template::Template;

#[derive(Clone, Debug)]
pub struct Request {
    pub line: u32,
    /// Has one element, unless the scenario specifies `steps`.
    pub steps: Vec<Step>,
    /// Sent with the operator's credentials, and never probed.
    pub as_operator: bool,
    pub uses_model: bool,
    /// True for a read that also stores data.
    pub writes: bool,
    /// Body fields to forge: each is a path of keys, with the slot whose value the field holds.
    pub forged_fields: Vec<(Vec<String>, String)>,
    /// The first segment of each variable that the steps use, including the variables that
    /// `namespace` depends on.
    pub variables: BTreeSet<String>,
}

impl Request {
    pub fn uses_variable(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// True if the request queries a canary by topic, with `question` or `cue`.
    pub fn queries_by_topic(&self) -> bool {
        self.uses_variable("question") || self.uses_variable("cue")
    }

    pub fn iter_captures(&self) -> impl Iterator<Item = &Capture> {
        self.steps.iter().flat_map(|step| &step.captures)
    }

    /// True if a step of each request calls the same endpoint, tool or agent.
    pub fn shares_endpoint(&self, other: &Self) -> bool {
        let get_key = |step: &Step| step.action.to_endpoint_key();
        let own_keys: Vec<String> = self.steps.iter().filter_map(get_key).collect();
        (other.steps.iter().filter_map(get_key)).any(|key| own_keys.contains(&key))
    }

    /// Returns the templates of every step, excluding those of the credentials.
    pub fn list_templates(&self) -> Vec<&Template> {
        self.steps
            .iter()
            .flat_map(|step| step.action.list_templates())
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// The effective credentials, after overrides. The operator's if the request has `as:
    /// operator`.
    pub auth: Option<Arc<Auth>>,
    pub captures: Vec<Capture>,
    pub paging: Option<Paging>,
    /// The step is polled until every JSONPath has its expected value.
    pub until: Vec<(JsonPath, Value)>,
    /// The response counts as throttled if any JSONPath has its expected value.
    pub retry_if: Vec<(JsonPath, Value)>,
    pub gone_if: Option<GoneCondition>,
    /// The timeout of one attempt. Defaults to 30 seconds, or 2 minutes for a model.
    pub timeout: Duration,
}

/// A caller's credentials. Several mechanisms can be combined.
#[derive(Debug, Default)]
pub struct Auth {
    pub bearer: Option<Template>,
    pub headers: Vec<(String, Template)>,
    pub jwt: Option<JwtConfig>,
    pub oauth2: Option<OAuth2Config>,
    pub login: Option<Request>,
    pub command: Option<Vec<Template>>,
    pub aws: Option<AwsAuthConfig>,
    /// Sent with this auth's credentials.
    pub logout: Option<Request>,
}

impl Auth {
    /// Returns the dotted names of the variables that the credentials depend on.
    pub fn list_variables(&self) -> Vec<&str> {
        let mut templates: Vec<&Template> = self
            .bearer
            .iter()
            .chain(iter_values(&self.headers))
            .collect();
        templates.extend(self.command.iter().flatten());
        if let Some(jwt) = &self.jwt {
            templates.extend(
                jwt.key_id
                    .iter()
                    .chain([&jwt.key])
                    .chain(jwt.claims.list_templates()),
            );
        }
        if let Some(oauth2) = &self.oauth2 {
            templates.extend([&oauth2.token_url, &oauth2.client_id]);
            templates.extend(
                iter_values(&oauth2.form)
                    .chain(&oauth2.client_secret)
                    .chain(&oauth2.scope),
            );
        }
        templates.extend(self.aws.iter().flat_map(AwsAuthConfig::list_templates));
        templates.extend(self.login.iter().flat_map(Request::list_templates));
        let login_variables = (self.login.iter().flat_map(|login| &login.steps))
            .flat_map(|step| &step.auth)
            .flat_map(|auth| auth.list_variables());
        templates
            .into_iter()
            .flat_map(Template::iter_variables)
            .chain(login_variables)
            .collect()
    }
}
