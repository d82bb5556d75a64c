//! Finds the ids of the agents and models that every account can use.

use std::collections::HashMap;

use futures_util::future::join_all;
use serde_json::Value;

use super::client::Client;
use crate::catalog::names::{is_id_name, normalize_name};
use crate::discovery::drafting::context::DraftContext;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::model::api::ApiModel;
use crate::discovery::model::route::Noun;
use crate::discovery::model::words::{CONFIGURATION_NOUNS, is_safe};
use crate::scenario::Fields;

const MAX_ACCOUNTS: usize = 8;
const MAX_LISTS: usize = 12;

/// Lists the requests that list agents, models and the like.
pub fn list_configuration_reads(model: &ApiModel) -> Vec<RequestDraft> {
    let mut reads =
        DraftContext::draft_plain_reads(model, |route| route.has_last_noun(CONFIGURATION_NOUNS));
    reads.sort_by_key(|read| read.nouns.len());
    reads.truncate(MAX_LISTS);
    reads
}

/// Returns a value for each configuration noun. Since every account sees it, it is no user's data.
pub async fn find_configuration(client: &Client, model: &ApiModel) -> HashMap<String, String> {
    let (mut configuration, no_variables) = (HashMap::new(), Fields::new());
    let mut indirect_values = Vec::new();
    for read in list_configuration_reads(model) {
        let noun = read.nouns.last().map_or("", Noun::last_word);
        if configuration.contains_key(noun) {
            continue;
        }
        let accounts = 0..client.accounts.len().min(MAX_ACCOUNTS);
        let responses =
            join_all(accounts.map(|account| client.send_draft(account, &read, &no_variables)))
                .await;
        let list_values = |response: &super::client::Response| match response.is_success() {
            true => list_item_ids(&response.json, noun),
            false => Vec::new(),
        };
        let value_lists = Vec::from_iter(responses.iter().map(list_values));
        for (field_noun, value) in value_lists[0]
            .iter()
            .filter(|value| value_lists.iter().all(|list| list.contains(value)))
            .cloned()
        {
            match field_noun == noun {
                true => drop(configuration.entry(field_noun).or_insert(value)),
                false => indirect_values.push((field_noun, value)),
            }
        }
    }
    for (noun, value) in indirect_values {
        configuration.entry(noun).or_insert(value);
    }
    configuration
}

/// Returns the ids of a list's items, and those of the other configuration that they name, each
/// with its noun.
fn list_item_ids(list: &Value, noun: &str) -> Vec<(String, String)> {
    let items: Vec<&Value> = match list {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => match fields.values().find(|field| field.is_array()) {
            Some(items) => return list_item_ids(items, noun),
            None => fields.values().filter(|field| field.is_object()).collect(),
        },
        _ => Vec::new(),
    };
    let mut ids = Vec::new();
    for item in items {
        let fields = || item.as_object().into_iter().flatten();
        let own_names = [format!("{noun}id"), "id".into(), "name".into()];
        let own_id = own_names
            .iter()
            .find_map(|own| fields().find(|(name, _)| normalize_name(name) == *own));
        ids.push((noun.to_owned(), own_id.map_or(item, |(_, id)| id)));
        let other_ids = fields()
            .filter(|(name, _)| is_id_name(name))
            .map(|(name, id)| (Noun::from_id_name(name).0.concat(), id));
        ids.extend(
            other_ids
                .filter(|(noun, _)| crate::catalog::names::is_listed(CONFIGURATION_NOUNS, noun)),
        );
    }
    // A model's name may have a provider and a tag.
    let is_valid = |id: &&str| {
        is_safe(id)
            || noun == "model" && is_safe(&id.replace(['/', ':'], "-")) && !id.contains("..")
    };
    (ids.into_iter()
        .filter_map(|(noun, id)| Some((noun, id.as_str().filter(is_valid)?.to_owned()))))
    .collect()
}
