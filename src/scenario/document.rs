//! A whole scenario, and the order in which its sections are loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::api::ApiDescription;
use super::error::{LoadResult, ScenarioError};
use super::load::{self, LoadContext, RequestDefaults, UrlRegistry};
use super::model::{
    AcceptedFinding, CloudWatchConfig, NetworkConfig, Principals, PromptCache, Sink, Store,
};
use super::raw::{self, ScenarioFile};
use super::request::Auth;
use super::source::{ScenarioSource, check_size, list_required_env_variables, read_text};
use super::template::{EnvLookup, get_process_env};
use crate::canary::PromptWording;

const MAX_MEBIBYTES: usize = 4;

/// A validated scenario.
pub struct Scenario {
    pub(crate) name: String,
    /// The path of the file, as given by the user.
    pub(crate) source_path: PathBuf,
    /// Of the text, with its line endings normalised.
    pub(crate) sha256: String,
    /// The name and value of each environment variable that it requires.
    pub(crate) environment: Vec<(String, String)>,
    pub(crate) principals: Principals,
    /// The top-level `auth`. Each step holds the `Auth` that applies to it.
    pub(crate) auth: Option<Arc<Auth>>,
    pub(crate) stores: Vec<Store>,
    pub(crate) sinks: Vec<Sink>,
    pub(crate) prompt_caches: Vec<PromptCache>,
    pub(crate) api: ApiDescription,
    /// The allowlist of `host` or `host:port` entries: the hosts of all URLs, plus `hosts:`.
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) network: NetworkConfig,
    pub(crate) wording: PromptWording,
    pub(crate) accepted_findings: Vec<AcceptedFinding>,
    pub(crate) cloudwatch: Option<CloudWatchConfig>,
}

impl Scenario {
    /// Reads and validates the file at `path`, with the environment of this process.
    pub fn load(path: &Path) -> Result<Self, ScenarioError> {
        Self::parse(&read_text(path, MAX_MEBIBYTES)?, path, &get_process_env)
    }

    /// Parses and validates YAML or JSON `text`. `path` is the file name in errors and reports,
    /// and `env` looks up environment variables.
    pub fn parse(
        text: &str,
        path: impl AsRef<Path>,
        env: EnvLookup<'_>,
    ) -> Result<Self, ScenarioError> {
        parse_and_build(text, path.as_ref(), env, Self::from_file)
    }

    fn from_file(input: ScenarioSource<'_>, file: &ScenarioFile, path: &Path) -> LoadResult<Self> {
        let MetricSettings { name, cloudwatch } = MetricSettings::from_file(input, file, path)?;
        let (mut principals, principal_fields) = load::load_principals(input, file)?;
        let urls = UrlRegistry::default();
        let mut context = LoadContext {
            source: input,
            principal_fields: &principal_fields,
            urls: &urls,
            operator: None,
        };
        let mut defaults =
            RequestDefaults::default().with_overrides(&file.base_url, &file.timeout)?;
        if let Some(operator) = &file.operator {
            context.operator = Some(load::load_auth(&context, operator, &defaults)?);
        }
        if let Some(auth) = &file.auth {
            defaults.auth = load::load_auth(&context, auth, &defaults)?;
        }
        load::add_account_requests(&context, &mut principals, file, &defaults)?;

        let stores = (file.stores.iter())
            .map(|(name, store)| load::load_store(&context, name, store, &file.stores, &defaults))
            .collect::<LoadResult<Vec<_>>>()?;
        let sinks = (file.sinks.iter().flat_map(|sinks| sinks.iter()))
            .map(|(name, sink)| load::load_sink(&context, name, sink, &defaults))
            .collect::<LoadResult<Vec<_>>>()?;
        let prompt_caches = (file.prompt_caches.iter().flat_map(|caches| caches.iter()))
            .map(|(name, cache)| load::load_prompt_cache(&context, name, cache, &defaults))
            .collect::<LoadResult<Vec<_>>>()?;
        let api = load::load_api_description(&context, file, &defaults)?;
        let network = load::load_network(&context, file)?;
        let wording = load::load_wording(file)?;
        let accepted_findings = load::load_accepted_findings(file, &stores, &sinks)?;
        let allowed_hosts = urls.build_allowlist(input, file)?;

        load::check_separation(file, &stores, &principals)?;
        load::check_distinct_credentials(file, &stores, &prompt_caches, &principals, &network)?;
        Ok(Self {
            name,
            source_path: path.to_owned(),
            sha256: const_hex::encode(digest(&SHA256, input.text.as_bytes())),
            environment: (list_required_env_variables(input.text).into_iter())
                .filter_map(|name| Some((name.to_owned(), (input.env)(name)?)))
                .collect(),
            principals,
            auth: defaults.auth,
            stores,
            sinks,
            prompt_caches,
            api,
            allowed_hosts,
            network,
            wording,
            accepted_findings,
            cloudwatch,
        })
    }
}

/// The settings that identify a scenario's metrics. Loading them requires none of its secrets.
#[derive(Clone, Debug)]
pub struct MetricSettings {
    pub name: String,
    pub cloudwatch: Option<CloudWatchConfig>,
}

impl MetricSettings {
    pub fn load(path: &Path) -> Result<Self, ScenarioError> {
        parse_and_build(
            &read_text(path, MAX_MEBIBYTES)?,
            path,
            &get_process_env,
            Self::from_file,
        )
    }

    fn from_file(input: ScenarioSource<'_>, file: &ScenarioFile, path: &Path) -> LoadResult<Self> {
        load::check_version(file)?;
        Ok(Self {
            name: load::load_name(input, file, path)?,
            cloudwatch: (file.cloudwatch.as_ref())
                .map(|raw| load::load_cloudwatch(input, raw))
                .transpose()?,
        })
    }
}

/// Parses `text`, passes the result to `build`, and renders a diagnostic from either step.
fn parse_and_build<T>(
    text: &str,
    path: &Path,
    env: EnvLookup<'_>,
    build: fn(ScenarioSource<'_>, &ScenarioFile, &Path) -> LoadResult<T>,
) -> Result<T, ScenarioError> {
    check_size(text.len(), MAX_MEBIBYTES, path)?;
    let text = &text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let input = ScenarioSource { text, env };
    raw::yaml::parse_file(text)
        .and_then(|file| build(input, &file, path))
        .map_err(|diagnostic| input.add_unset_variables(diagnostic).render(text, path))
}
