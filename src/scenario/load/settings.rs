//! Loads the top-level keys other than principals, credentials, stores and sinks.

use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::context::LoadContext;
use super::template_parser::{resolve_optional_text, resolve_text};
use super::values::parse_label;
use super::variable_scope::TemplateUsage;
use crate::canary::PromptWording;
use crate::probe_id::ProbeId;
use crate::scenario::api::SWEEP_STORE_NAME;
use crate::scenario::error::LoadResult;
use crate::scenario::model::{
    AcceptedFinding, CloudWatchConfig, NON_READ_PATH_NAMES, NetworkConfig, Sink, Store,
};
use crate::scenario::raw::{self, ScenarioFile, Text, TextList};
use crate::scenario::source::ScenarioSource;
use crate::scenario::template::Template;

const DEFAULT_METRIC_NAMESPACE: &str = "ScopeLeak";

pub fn check_version(file: &ScenarioFile) -> LoadResult<()> {
    match &file.version {
        Some(version) if version.parse() != Ok(1.0) => Err(version
            .to_error("this release supports only `version: 1`")
            .with_help("correct the version, or update scopeleak")),
        _ => Ok(()),
    }
}

/// Returns `name`, or else the file stem of `path`.
pub fn load_name(
    source: ScenarioSource<'_>,
    file: &ScenarioFile,
    path: &Path,
) -> LoadResult<String> {
    match &file.name {
        Some(name) => parse_label(&resolve_text(source, name)?),
        None => Ok(path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()),
    }
}

pub fn load_cloudwatch(
    source: ScenarioSource<'_>,
    raw: &raw::CloudWatch,
) -> LoadResult<CloudWatchConfig> {
    let namespace = raw
        .namespace
        .as_ref()
        .map(|text| resolve_text(source, text))
        .transpose()?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_/#: ".contains(c);
    let is_valid = |name: &str| {
        (1..=255).contains(&name.trim().len())
            && name.chars().all(is_allowed)
            && !name.starts_with("AWS/")
            && !name.starts_with(':')
    };
    if let Some(invalid) = namespace.as_ref().filter(|name| !is_valid(name)) {
        return Err(invalid
            .to_error("this is not a valid CloudWatch namespace")
            .with_help(
                "use up to 255 letters, digits and `.-_/#:`, and do not start with `AWS/`",
            ));
    }
    Ok(CloudWatchConfig {
        namespace: namespace.map_or(DEFAULT_METRIC_NAMESPACE.into(), |name| name.value),
        region: resolve_optional_text(source, &raw.region)?,
    })
}

pub fn load_network(context: &LoadContext<'_>, file: &ScenarioFile) -> LoadResult<NetworkConfig> {
    let mut network = NetworkConfig::default();
    if let Some(text) = &file.proxy {
        let proxy = resolve_text(context.source, text)?.value;
        if !url::Url::parse(&proxy).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(text.to_error("`proxy` must be an http or https URL"));
        }
        network.proxy = Some(proxy);
    }
    if let Some(tls) = &file.tls {
        if let (None, Some(key)) = (&tls.client_certificate, &tls.client_key) {
            return Err(key.to_error("`client_key` requires a `client_certificate`"));
        }
        if let Some(path) = &tls.ca {
            network.ca = Some(read_ca_certificates(&resolve_text(context.source, path)?)?);
        }
        network.client_certificate = load_pem_path(context, &tls.client_certificate)?;
        network.client_key = load_pem_path(context, &tls.client_key)?;
    }
    Ok(network)
}

/// Parses a path that may use `me.*`. A constant path must be readable.
fn load_pem_path(context: &LoadContext<'_>, text: &Option<Text>) -> LoadResult<Option<Template>> {
    let path = context
        .create_parser(TemplateUsage::Auth)
        .parse_optional_text(text)?;
    if let (Some(text), Some(constant_path)) = (text, path.as_ref().and_then(Template::to_constant))
    {
        read_pem(&text.with_value(constant_path))?;
    }
    Ok(path)
}

fn read_pem(path: &Text) -> LoadResult<Vec<u8>> {
    let result = match Path::new(path.as_str()).is_file() {
        true => std::fs::read(path.as_str()),
        false => Err(std::io::ErrorKind::NotFound.into()),
    };
    result.map_err(|error| {
        path.to_error(format!("cannot read this file: {error}"))
            .with_help("use the path of a PEM file, relative to the working directory")
    })
}

fn read_ca_certificates(path: &Text) -> LoadResult<Vec<u8>> {
    let pem = read_pem(path)?;
    match CertificateDer::from_pem_slice(&pem) {
        Ok(_) => Ok(pem),
        Err(_) => Err(path.to_error("this file contains no certificate in PEM format")),
    }
}

pub fn load_wording(file: &ScenarioFile) -> LoadResult<PromptWording> {
    let Some(wording) = &file.wording else {
        return Ok(PromptWording::default());
    };
    // Accept `{{ cue }}` for `{cue}`, because every other value uses double braces.
    let normalize_braces = |text: &Text| {
        (text.replace("{{ ", "{").replace(" }}", "}"))
            .replace("{{", "{")
            .replace("}}", "}")
    };
    let normalize_list = |texts: &Option<TextList>| {
        (texts.iter().flat_map(|texts| texts.to_list()))
            .map(|text| normalize_braces(&text))
            .collect()
    };
    PromptWording::from_custom(
        wording.sentence.as_ref().map(normalize_braces),
        normalize_list(&wording.questions),
        normalize_list(&wording.cues),
    )
    .map_err(|error| wording.to_error(error.to_string()))
}

pub fn load_accepted_findings(
    file: &ScenarioFile,
    stores: &[Store],
    sinks: &[Sink],
) -> LoadResult<Vec<AcceptedFinding>> {
    let caches = file.prompt_caches.iter().flat_map(|caches| caches.iter());
    let standalone_names: Vec<&str> = (sinks.iter().map(|sink| sink.name.as_str()))
        .chain(caches.map(|(name, _)| name.as_str()))
        .collect();
    (file.accept.iter().flatten())
        .map(|raw| load_accepted_finding(raw, stores, &standalone_names))
        .collect()
}

/// Each of `standalone_names`, that of a sink or a prompt cache, names both a store and a path.
fn load_accepted_finding(
    raw: &raw::Accept,
    stores: &[Store],
    standalone_names: &[&str],
) -> LoadResult<AcceptedFinding> {
    if raw.reason.trim().is_empty() {
        return Err(raw.reason.to_error("`reason` must not be empty"));
    }
    let other_names = standalone_names.iter().copied();
    let is_sweep = raw.probe.value == "endpoint-sweep";
    let store_names = (stores.iter().map(|store| store.name.as_str()))
        .chain(other_names.clone())
        .chain(is_sweep.then_some(SWEEP_STORE_NAME));
    let is_selected = |store: &&Store| {
        raw.store
            .as_ref()
            .is_none_or(|name| name.value == store.name)
    };
    let path_names = (stores.iter().filter(is_selected))
        .flat_map(Store::iter_path_names)
        .chain(NON_READ_PATH_NAMES)
        .chain(other_names)
        // An operation's name, such as `GET /notes`, is known only once the API is described.
        .chain(
            (raw.path.as_deref())
                .and_then(|path| (is_sweep && path.contains(" /")).then_some(path.as_str())),
        );
    Ok(AcceptedFinding {
        probe: parse_choice("probe", &raw.probe, ProbeId::ALL.map(ProbeId::name).into())?,
        store: (raw.store.as_ref())
            .map(|store| parse_choice("store", store, store_names.collect()))
            .transpose()?,
        path: (raw.path.as_ref())
            .map(|path| parse_choice("path", path, path_names.collect()))
            .transpose()?,
        reason: raw.reason.trim().to_owned(),
        until: (raw.until.parse()).map_err(|_| {
            raw.until
                .to_error("`until` must be a date in the format YYYY-MM-DD")
        })?,
    })
}

fn parse_choice(key: &str, text: &Text, choices: Vec<&str>) -> LoadResult<String> {
    match choices.contains(&text.as_str()) {
        true => Ok(text.value.clone()),
        false => Err(text
            .to_error(format!("unknown {key} `{}`", text.value))
            .with_suggestion(text, choices)),
    }
}
