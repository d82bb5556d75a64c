//! Loads `principals`.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use serde_json::Value;

use super::principal_fields::PrincipalFields;
use super::template_parser::{resolve_json, resolve_text};
use super::values::{parse_count, parse_field_name, parse_label, parse_regex, parse_variable_name};
use crate::scenario::bindings::{Fields, value_to_text};
use crate::scenario::error::LoadResult;
use crate::scenario::model::{Principal, PrincipalGeneration, Principals};
use crate::scenario::raw::{self, ListOrMap, Located, RawJson, ScenarioFile, ShortOrLong};
use crate::scenario::redact::is_credential_name;
use crate::scenario::source::ScenarioSource;

const MAX_PRINCIPALS: usize = 10_000;
const DEFAULT_ACTOR_COUNT: usize = 2;
/// Applies with `setup`, where each account may cost a seat or send a mail.
const DEFAULT_MAX_ACCOUNTS: usize = 20;
/// A shorter literal secret is not compared with the slots, because it may equal one by chance.
const MIN_COMPARED_SECRET_BYTES: usize = 12;

/// Returns the principals, without `setup` and `teardown`, and the names of their fields.
pub fn load_principals(
    source: ScenarioSource<'_>,
    file: &ScenarioFile,
) -> LoadResult<(Principals, PrincipalFields)> {
    let mut fields = PrincipalFields::default();
    if let Some(ShortOrLong::Long(auth)) = file.auth.as_deref() {
        fields
            .captures
            .extend(auth.iter_capture_names().map(String::from));
    }
    let check_count = |count: usize| match count {
        2..=MAX_PRINCIPALS => Ok(()),
        0 | 1 => Err(file
            .principals
            .to_error("a scenario requires at least two principals")
            .with_help("add one, or write `generate: { tenants: 2, actors: 2 }`")),
        _ => Err(file.principals.to_error(format!(
            "{count} principals are too many: the limit is {MAX_PRINCIPALS}"
        ))),
    };
    let principals = match &file.principals.value {
        ListOrMap::Map(raw::Generated { generate }) => {
            let generate = load_generated(source, generate, &mut fields)?;
            check_count(generate.tenant_count.unwrap_or(1) * generate.actor_count)?;
            Principals::Generated(Box::new(generate))
        }
        ListOrMap::List(accounts) => {
            check_count(accounts.len())?;
            Principals::Listed(load_listed(source, accounts, &mut fields)?)
        }
    };
    Ok((principals, fields))
}

fn load_generated(
    source: ScenarioSource<'_>,
    raw: &Located<raw::Generate>,
    fields: &mut PrincipalFields,
) -> LoadResult<PrincipalGeneration> {
    let mut vars = IndexMap::new();
    for (name, values) in raw.vars.iter().flat_map(|vars| vars.iter()) {
        if values.is_empty() {
            return Err(name.to_error("this var has no values"));
        }
        let values = values
            .iter()
            .map(|value| load_slot_value(source, value))
            .collect::<LoadResult<_>>()?;
        vars.insert(parse_variable_name(name)?, values);
    }
    fields.add_slots(raw.tenants.is_some(), vars.keys().cloned());
    let captures = raw
        .setup
        .iter()
        .flat_map(|setup| setup.iter_capture_names());
    fields.captures.extend(captures.map(String::from));

    let parse_optional_count = |count: &Option<Located<u32>>| {
        count
            .as_ref()
            .map(|count| parse_count(count, MAX_PRINCIPALS))
            .transpose()
    };
    let parse_anchored_regex = |pattern: &raw::Text| {
        parse_regex(pattern)?;
        parse_regex(&pattern.with_value(format!("^(?:{})$", pattern.value)))
    };
    let tenant_count = parse_optional_count(&raw.tenants)?;
    let actor_count = parse_optional_count(&raw.actors)?.unwrap_or(DEFAULT_ACTOR_COUNT);
    let principal_count = tenant_count.unwrap_or(1) * actor_count;
    let max_accounts = match &raw.max_accounts {
        Some(count) if (count.value as usize) < principal_count => {
            return Err(count
                .to_error(format!(
                    "`max_accounts` is {}, but `tenants` and `actors` need {principal_count} accounts",
                    count.value
                ))
                .with_help("raise it, or generate fewer principals"));
        }
        Some(count) => Some(count.value as usize),
        None => (raw.setup.is_some()).then_some(DEFAULT_MAX_ACCOUNTS.max(principal_count)),
    };
    Ok(PrincipalGeneration {
        tenant_count,
        actor_count,
        max_accounts,
        id_pattern: raw
            .id_pattern
            .as_ref()
            .map(parse_anchored_regex)
            .transpose()?,
        uses_uuids: raw.ids.is_some(),
        vars,
        setup: None,
        teardown: None,
        line: raw.span.line,
    })
}

fn load_listed(
    source: ScenarioSource<'_>,
    accounts: &[Located<raw::Principal>],
    fields: &mut PrincipalFields,
) -> LoadResult<Vec<Principal>> {
    let has_tenants = accounts.iter().any(|account| account.tenant.is_some());
    let is_actor_captured = fields.captures.iter().any(|name| name == "actor");
    let mut principals = Vec::new();
    let (mut line_by_identity, mut line_by_label) = (HashMap::new(), HashMap::new());
    for (account_number, account) in (1..).zip(accounts) {
        if has_tenants && account.tenant.is_none() {
            return Err(account
                .to_error("this principal has no `tenant`, but others have one")
                .with_help("give every principal a tenant, or none"));
        }
        if account.actor.is_none() && !is_actor_captured {
            return Err(account
                .to_error("this principal has no `actor`")
                .with_help("add one, or let the login capture `actor`"));
        }
        let principal = load_principal(source, account, account_number)?;
        let get_id = |slot| {
            principal
                .slots
                .get(slot)
                .map(|id| value_to_text(id).into_owned())
        };
        if let Some(actor) = get_id("actor")
            && let Some(line) =
                line_by_identity.insert((get_id("tenant"), actor), account.span.line)
        {
            return Err(account
                .to_error(format!(
                    "this principal has the same identity as the one on line {line}"
                ))
                .with_help("give each principal a different tenant or actor"));
        }
        if let Some(line) = line_by_label.insert(principal.label.clone(), account.span.line) {
            return Err(account
                .to_error(format!(
                    "this principal has the same name as the one on line {line}"
                ))
                .with_help("give each principal a different `name`"));
        }
        principals.push(principal);
    }

    let (slots, partial_slots) = partition_field_names(&principals, |principal| &principal.slots);
    let (secrets, partial_secrets) =
        partition_field_names(&principals, |principal| &principal.secrets);
    let vars = slots
        .into_iter()
        .filter(|name| name != "tenant" && name != "actor");
    fields.add_slots(has_tenants, vars);
    fields.secrets = secrets;
    fields.partial = [partial_slots, partial_secrets].concat();
    Ok(principals)
}

/// Returns the field names that every principal has, and those that only some have.
fn partition_field_names(
    principals: &[Principal],
    get_fields: fn(&Principal) -> &Fields,
) -> (Vec<String>, Vec<String>) {
    let names: BTreeSet<_> = principals
        .iter()
        .flat_map(|principal| get_fields(principal).keys())
        .collect();
    (names.into_iter().cloned()).partition(|name| {
        principals
            .iter()
            .all(|principal| get_fields(principal).contains_key(name))
    })
}

fn load_principal(
    source: ScenarioSource<'_>,
    raw: &raw::Principal,
    account_number: usize,
) -> LoadResult<Principal> {
    let mut raw_slots: Vec<(String, &Located<RawJson>)> = Vec::new();
    raw_slots.extend(
        raw.tenant
            .iter()
            .map(|tenant| ("tenant".to_owned(), tenant)),
    );
    raw_slots.extend(raw.actor.iter().map(|actor| ("actor".to_owned(), actor)));
    for (name, value) in raw.vars.iter().flat_map(|vars| vars.iter()) {
        raw_slots.push((parse_variable_name(name)?, value));
    }
    let slots = (raw_slots.iter())
        .map(|(name, json)| Ok((name.clone(), load_slot_value(source, json)?)))
        .collect::<LoadResult<Fields>>()?;

    let mut secrets = Fields::new();
    for (name, text) in raw.secrets.iter().flat_map(|secrets| secrets.iter()) {
        if slots.contains_key(name.as_str()) || ["tenant", "actor"].contains(&name.as_str()) {
            return Err(name
                .to_error(format!("`{}` is both a secret and a slot", name.value))
                .with_help("give the secret another name"));
        }
        let secret = resolve_text(source, text)?;
        let secret = secret.trim();
        if secret.is_empty() {
            return Err(text.to_error("this secret is empty"));
        }
        if (text.contains("{{") || secret.len() >= MIN_COMPARED_SECRET_BYTES)
            && (is_credential_name(name) || name.ends_with("key"))
            && let Some((slot, json)) = raw_slots
                .iter()
                .find(|(slot, _)| value_to_text(&slots[slot]) == secret)
        {
            return Err(json
                .to_error(format!(
                    "the secret `{}` is used as the slot `{slot}`",
                    name.value
                ))
                .with_help(
                    "slots are recorded, and sent by other principals: \
                     use the account's public id here",
                )
                .with_redacted_values());
        }
        secrets.insert(parse_field_name(name)?, secret.into());
    }

    let get_id = |slot| slots.get(slot).map(value_to_text);
    let actor = get_id("actor").unwrap_or_else(|| format!("account-{account_number}").into());
    let label = match (&raw.name, get_id("tenant")) {
        (Some(name), _) => parse_label(name)?,
        (None, Some(tenant)) => format!("{tenant}/{actor}"),
        (None, None) => actor.into_owned(),
    };
    Ok(Principal {
        label,
        slots,
        secrets,
        is_disposable: raw.disposable.unwrap_or(false),
        allows_existing_data: raw.existing_data == Some(raw::ExistingData::Allow),
        reads: raw.reads.unwrap_or_default(),
    })
}

/// A number stays a number only if it round-trips to its source text.
fn load_slot_value(source: ScenarioSource<'_>, json: &Located<RawJson>) -> LoadResult<Value> {
    match resolve_json(source, &source.restore_number_text(json))? {
        Value::Object(_) => Err(json.to_error("a slot's value must be text, a number or a list")),
        value if value_to_text(&value).trim().is_empty() => {
            Err(json.to_error("a slot's value cannot be empty"))
        }
        value => Ok(value),
    }
}
