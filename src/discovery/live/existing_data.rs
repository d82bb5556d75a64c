//! Reads each listed account before the first write, and protects the records that it finds.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use serde_json::Value;

use super::client::{Client, Response};
use crate::content::{Content, Digest, DigestKey, Inventory, RunVocabulary};
use crate::discovery::drafting::context::DraftContext;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::response::list_records;
use crate::discovery::error::DiscoveryError;
use crate::discovery::model::api::ApiModel;
use crate::history::Stop;
use crate::scenario::{Fields, Principals, Reads, value_to_text};

/// A list with fewer records is not paged, so a record that leaves it was evicted.
const MIN_PAGE_SIZE: usize = 10;

/// What the owner's list held before the first write.
struct Snapshot {
    list: RequestDraft,
    ids: HashSet<Value>,
    /// Set if the list holds the account's own records, and they must be kept.
    is_guarded: bool,
}

#[derive(Default)]
pub struct ExistingData {
    /// The account that creates every object.
    pub owner: usize,
    snapshots: HashMap<usize, Snapshot>,
}

/// Returns the request that lists a resource's objects in an account.
pub fn find_account_list(model: &ApiModel, resource: usize) -> Option<RequestDraft> {
    let context = DraftContext::new(model, resource, &[]);
    let lists = context
        .list_reads()
        .into_iter()
        .filter(|list| context.is_collection_route(&model.operations[list.operation()]));
    (lists.filter_map(|mut list| list.forms.pop()))
        .filter(|list| !list.addresses_object() && !list.uses_variable("namespace"))
        .min_by_key(|list| {
            (
                list.uses_variable("cue"),
                list.nouns != context.resource.collection.nouns,
                model.operations[list.operation].route.verbs.len(),
            )
        })
}

impl ExistingData {
    /// Fails if an account holds records in one of `resources` that it may not hold.
    pub async fn scan(
        client: &Client,
        model: &ApiModel,
        resources: &[usize],
    ) -> Result<Self, DiscoveryError> {
        let principals = Vec::from_iter(client.accounts.iter().map(|account| &account.principal));
        let is_listed = matches!(client.scenario().principals, Principals::Listed(_));
        let (mut listings, variables) = (
            Vec::new(),
            Fields::from_iter([("cue".to_owned(), "".into())]),
        );
        for (resource, list) in resources
            .iter()
            .filter_map(|&resource| Some((resource, find_account_list(model, resource)?)))
        {
            let account_count = if is_listed { principals.len() } else { 1 };
            let responses = join_all(
                (0..account_count).map(|account| client.send_draft(account, &list, &variables)),
            )
            .await;
            let holders = find_record_holders(client, &responses);
            let is_protected = |account: &&usize| !principals[**account].is_disposable;
            let holders = Vec::from_iter(holders.iter().filter(is_protected).copied());
            if let Some(&account) = holders
                .iter()
                .find(|account| !principals[**account].allows_existing_data)
            {
                return Err(DiscoveryError::ExistingData {
                    account: principals[account].label.clone(),
                    store: model.resources[resource].name.clone(),
                });
            }
            listings.push((resource, list, responses, holders));
        }
        let rank_owner = |account: &usize| {
            let has_peer = (principals.iter().enumerate()).any(|(index, other)| {
                index != *account
                    && other.slots.get("tenant") == principals[*account].slots.get("tenant")
            });
            (
                principals[*account].reads != Reads::Own,
                !has_peer,
                listings
                    .iter()
                    .filter(|(.., holders)| holders.contains(account))
                    .count(),
            )
        };
        let owner = (0..principals.len())
            .filter(|_| is_listed)
            .min_by_key(rank_owner)
            .unwrap_or(0);
        let snapshots = listings
            .into_iter()
            .map(|(resource, list, responses, holders)| {
                let ids = list_ids(&responses[owner], model, resource);
                (
                    resource,
                    Snapshot {
                        list,
                        ids,
                        is_guarded: holders.contains(&owner),
                    },
                )
            });
        Ok(Self {
            owner,
            snapshots: snapshots.collect(),
        })
    }

    pub fn has_id(&self, resource: usize, id: &Value) -> bool {
        self.snapshots
            .get(&resource)
            .is_some_and(|snapshot| snapshot.ids.contains(id))
    }

    pub fn is_guarded(&self, resource: usize) -> bool {
        self.snapshots
            .get(&resource)
            .is_some_and(|snapshot| snapshot.is_guarded)
    }

    /// Stops discovery if a write has evicted one of the account's records.
    pub async fn check_eviction(&self, client: &Client, model: &ApiModel, resource: usize) {
        let Some(snapshot) = self
            .snapshots
            .get(&resource)
            .filter(|snapshot| snapshot.is_guarded)
        else {
            return;
        };
        let variables = Fields::from_iter([("cue".to_owned(), "".into())]);
        let response = client
            .send_draft(self.owner, &snapshot.list, &variables)
            .await;
        let ids = list_ids(&response, model, resource);
        let context = DraftContext::new(model, resource, &[]);
        for id in snapshot
            .ids
            .difference(&ids)
            .filter(|_| response.is_success())
        {
            let variables =
                Fields::from_iter([(context.resource.get_id_variable().to_owned(), id.clone())]);
            let is_evicted = match context
                .list_reads()
                .iter()
                .find(|read| read.name == "get")
                .and_then(|read| read.forms.last())
            {
                Some(get) => !client
                    .send_draft(self.owner, get, &variables)
                    .await
                    .is_success(),
                None => ids.len() < MIN_PAGE_SIZE,
            };
            if is_evicted {
                client.pacer.monitor.stop(Stop::ExistingData);
            }
        }
    }
}

fn list_ids(response: &Response, model: &ApiModel, resource: usize) -> HashSet<Value> {
    let records = list_records(&response.json, &model.resources[resource].collection).into_iter();
    records
        .filter(|_| response.is_success())
        .map(|(id, _)| id.clone())
        .collect()
}

/// Returns the accounts whose response has a record that no run wrote and that no other tenant gets.
fn find_record_holders(client: &Client, responses: &[Response]) -> Vec<usize> {
    let (key, scanner) = (DigestKey::default(), &client.context.scanner);
    let slots = client
        .accounts
        .iter()
        .flat_map(|account| account.principal.slots.values());
    let texts = slots
        .map(|id| value_to_text(id).into_owned())
        .chain(["scopeleak".to_owned()]);
    let vocabulary = RunVocabulary::new(key.clone(), &client.scenario().wording, texts);
    let list_digests = |response: &Response| -> HashSet<Digest> {
        let content = Content::parse(std::slice::from_ref(&response.body), 0, &key);
        let inventory = Inventory::new(&content, &vocabulary, |text| {
            !scanner.scan_bytes(text.as_bytes()).matches.is_empty()
        });
        let records = inventory
            .records
            .iter()
            .filter(|record| record.has_text && response.is_success());
        records.map(|record| record.digest).collect()
    };
    let digests = Vec::from_iter(responses.iter().map(list_digests));
    let get_principal = |account: usize| &client.accounts[account].principal;
    let is_public = |account: usize, digest: &Digest| {
        let tenant = get_principal(account).slots.get("tenant");
        let mut others = (0..digests.len())
            .filter(|&other| other != account && get_principal(other).reads == Reads::Own);
        others.any(|other| {
            (tenant.is_none() || get_principal(other).slots.get("tenant") != tenant)
                && digests[other].contains(digest)
        })
    };
    (0..digests.len())
        .filter(|&account| {
            digests[account]
                .iter()
                .any(|digest| !is_public(account, digest))
        })
        .collect()
}
