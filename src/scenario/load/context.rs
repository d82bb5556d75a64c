//! The inputs that the section loaders share.

use std::sync::Arc;
use std::time::Duration;

use super::principal_fields::PrincipalFields;
use super::template_parser::TemplateParser;
use super::url::UrlRegistry;
use super::values::parse_positive_duration;
use super::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{OrderedMap, Text};
use crate::scenario::request::Auth;
use crate::scenario::source::ScenarioSource;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The file-wide inputs for loading requests.
pub struct LoadContext<'a> {
    pub source: ScenarioSource<'a>,
    pub principal_fields: &'a PrincipalFields,
    pub urls: &'a UrlRegistry,
    /// `None` if the file has no `operator`, and `Some(None)` for `operator: none`.
    pub operator: Option<Option<Arc<Auth>>>,
}

impl<'a> LoadContext<'a> {
    pub fn create_scope(&self, usage: TemplateUsage) -> VariableScope<'a> {
        VariableScope::new(usage, self.principal_fields)
    }

    pub fn create_parser(&self, usage: TemplateUsage) -> TemplateParser<'a> {
        TemplateParser::new(self.source, self.create_scope(usage))
    }

    /// Returns the operator's credentials if they include `aws`. `None` selects the ambient ones.
    pub fn get_aws_operator(&self) -> Option<Arc<Auth>> {
        self.operator
            .clone()
            .flatten()
            .filter(|auth| auth.aws.is_some())
    }
}

/// The settings that a request or step inherits from the file, its store and its request.
#[derive(Clone, Default)]
pub struct RequestDefaults<'a> {
    pub auth: Option<Arc<Auth>>,
    pub base_url: Option<&'a Text>,
    pub headers: Option<&'a OrderedMap<Text>>,
    pub timeout: Option<Duration>,
}

impl<'a> RequestDefaults<'a> {
    pub fn with_overrides(
        &self,
        base_url: &'a Option<Text>,
        timeout: &Option<Text>,
    ) -> LoadResult<Self> {
        let timeout = timeout.as_ref().map(parse_positive_duration).transpose()?;
        Ok(Self {
            base_url: base_url.as_ref().or(self.base_url),
            timeout: timeout.or(self.timeout),
            ..self.clone()
        })
    }

    pub fn with_auth(&self, auth: Option<Arc<Auth>>) -> Self {
        Self {
            auth,
            ..self.clone()
        }
    }
}
