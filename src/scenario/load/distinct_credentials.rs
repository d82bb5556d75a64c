//! Rejects principals that have identical credentials. The target would treat them as one caller,
//! so a correct system would be reported as leaking.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::scenario::bindings::value_to_text;
use crate::scenario::error::LoadResult;
use crate::scenario::model::{
    NetworkConfig, Principal, PrincipalGeneration, Principals, PromptCache, Store,
};
use crate::scenario::raw::{self, ListOrMap, Located, ScenarioFile};
use crate::scenario::request::{Auth, Request};
use crate::scenario::template::Template;

/// In each store, principals must differ in their credentials, their client certificate, or the
/// `me.*` values that the reads send, as when a backend with one key names the user it acts for.
pub fn check_distinct_credentials(
    file: &ScenarioFile,
    stores: &[Store],
    prompt_caches: &[PromptCache],
    principals: &Principals,
    network: &NetworkConfig,
) -> LoadResult<()> {
    // Each has its own `auth`, if any, all its requests, and its reads.
    let store_requests = (stores.iter().zip(file.stores.iter())).map(|(store, (_, raw))| {
        let reads = store.read_paths.iter().map(|path| &path.request);
        (
            &raw.auth,
            Vec::from_iter(store.iter_requests()),
            Vec::from_iter(reads),
        )
    });
    let raw_caches = file.prompt_caches.iter().flat_map(|caches| caches.iter());
    let cache_requests = (prompt_caches.iter().zip(raw_caches))
        .map(|(cache, (_, raw))| (&raw.auth, vec![&cache.request], vec![&cache.request]));
    for (own_auth, requests, reads) in store_requests.chain(cache_requests) {
        let Some(raw_auth) = own_auth.as_ref().or(file.auth.as_ref()) else {
            continue;
        };
        let probed_requests = requests.into_iter().filter(|request| !request.as_operator);
        let auths: Vec<&Arc<Auth>> = (probed_requests.flat_map(|request| &request.steps))
            .flat_map(|step| &step.auth)
            .collect();
        if !auths.iter().any(|auth| has_non_aws_credentials(auth)) {
            continue;
        }
        let templates = (reads.into_iter().flat_map(Request::list_templates))
            .chain(&network.client_certificate);
        let identifying_fields: BTreeSet<&str> =
            (auths.iter().flat_map(|auth| auth.list_variables()))
                .chain(templates.flat_map(Template::iter_variables))
                .filter_map(|variable| variable.strip_prefix("me.")?.split('.').next())
                .collect();
        match (principals, &file.principals.value) {
            (Principals::Generated(generate), _) => {
                check_generated(generate, &identifying_fields, raw_auth)?
            }
            (Principals::Listed(principals), ListOrMap::List(accounts)) => {
                check_listed(principals, accounts, &identifying_fields)?
            }
            (Principals::Listed(_), ListOrMap::Map(_)) => {}
        }
    }
    Ok(())
}

/// AWS credentials alone are exempt from the check, because one shared role is a valid design.
fn has_non_aws_credentials(auth: &Auth) -> bool {
    auth.bearer.is_some()
        || !auth.headers.is_empty()
        || auth.jwt.is_some()
        || auth.oauth2.is_some()
        || auth.login.is_some()
        || auth.command.is_some()
}

fn check_generated(
    generate: &PrincipalGeneration,
    identifying_fields: &BTreeSet<&str>,
    raw_auth: &raw::AuthOrNone,
) -> LoadResult<()> {
    let mut setup_captures = generate.setup.iter().flat_map(Request::iter_captures);
    if setup_captures.any(|capture| {
        capture.name != "tenant" && identifying_fields.contains(capture.name.as_str())
    }) {
        return Ok(());
    }
    for (slot, count) in [
        ("actor", generate.actor_count),
        ("tenant", generate.tenant_count.unwrap_or(1)),
    ] {
        if count > 1 && !identifying_fields.contains(slot) {
            return Err(raw_auth
                .to_error(format!(
                    "generated principals that differ only in `{slot}` \
                     would have the same credentials"
                ))
                .with_help(format!(
                    "use `{{{{ me.{slot} }}}}` in `auth`, \
                     or list real accounts, each with its own secret"
                )));
        }
    }
    Ok(())
}

fn check_listed(
    principals: &[Principal],
    accounts: &[Located<raw::Principal>],
    identifying_fields: &BTreeSet<&str>,
) -> LoadResult<()> {
    let mut line_by_credentials = HashMap::new();
    for (principal, account) in principals.iter().zip(accounts) {
        let credentials: Vec<_> = (identifying_fields.iter())
            .map(|name| {
                principal
                    .slots
                    .get(*name)
                    .or(principal.secrets.get(*name))
                    .map(value_to_text)
            })
            .collect();
        if let Some(line) = line_by_credentials.insert(credentials, account.span.line) {
            return Err(account
                .to_error(format!(
                    "this principal has the same credentials as the one on line {line}"
                ))
                .with_help(
                    "the target would treat them as one caller: give each its own token \
                     under `secrets`, and use it in `auth` as `me.NAME`",
                ));
        }
    }
    Ok(())
}
