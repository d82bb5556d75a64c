//! The steps of `discover`: describe, check for existing data, explore, clean up and verify.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::accounts::AccountsFile;
use super::dry_run::describe_plan;
use super::error::DiscoveryError;
use super::files::save_scenario;
use super::live::client::Client;
use super::live::configuration::find_configuration;
use super::live::existing_data::ExistingData;
use super::live::explorer::{Exploration, list_writable_resources};
use super::live::ledger::{EntryKind, EntryState, LEDGER_FILE, Ledger, LedgerEntry, LedgerHeader};
use super::live::objects::ObjectFactory;
use super::live::pacer::Pacer;
use super::live::removal::Remover;
use super::model::api::ApiModel;
use super::model::words::create_placeholder_configuration;
use super::verification::Verifier;
use crate::catalog::Catalog;
use crate::check::run_directory;
use crate::engine::{Engine, Monitor, Options, load_api};
use crate::history::{Cleanup, ResponseClass};
use crate::scenario::{Fields, Principals};

pub struct Discovery {
    accounts: AccountsFile,
    options: Options,
    client: Client,
}

/// What `discover` found, and what it left in the target.
#[derive(Default)]
pub struct Discovered {
    /// One line for each store.
    pub stores: Vec<String>,
    pub skipped: Vec<(String, String)>,
    pub leaking_paths: Vec<String>,
    pub operation_count: usize,
    pub request_count: usize,
    pub cleanup: Cleanup,
    /// Holds the ledgers.
    pub directory: PathBuf,
    /// Set if no scenario was written.
    pub error: Option<DiscoveryError>,
}

impl Discovery {
    /// `documents` are the locations of `openapi` and of `har`, which replace the file's. It sends nothing.
    pub fn new(
        accounts_path: &Path,
        documents: [(&str, &[String]); 2],
        options: Options,
        monitor: Arc<Monitor>,
    ) -> Result<Self, DiscoveryError> {
        let mut accounts = AccountsFile::load(accounts_path)?;
        for (key, locations) in documents
            .into_iter()
            .filter(|(_, locations)| !locations.is_empty())
        {
            let value = match Vec::from_iter(
                locations
                    .iter()
                    .map(|location| accounts.generalize_location(location)),
            ) {
                mut single if single.len() == 1 => single.remove(0).into(),
                several => several.into(),
            };
            accounts.set_key(
                key,
                value,
                "each run also tests the reads here that no store lists",
            );
        }
        let (scenario, run_id) = (
            accounts.to_placeholder_scenario()?,
            Engine::generate_run_id(),
        );
        if scenario.api.base_url.is_none() {
            return Err(DiscoveryError::Input(
                "the API has no description: add --openapi or --har".into(),
            ));
        }
        let principals = match &scenario.principals {
            Principals::Listed(principals) => principals.clone(),
            Principals::Generated(generate) => Engine::generate_principals(generate, &run_id),
        };
        let mut client = Client::new(scenario, run_id, Pacer::new(&options, monitor))?;
        principals
            .into_iter()
            .for_each(|principal| client.add_account(principal));
        Ok(Self {
            accounts,
            options,
            client,
        })
    }

    async fn load_catalog(&self) -> Result<Catalog, DiscoveryError> {
        let api = load_api(&self.client.context.scenario)
            .await
            .map_err(|error| DiscoveryError::Input(error.to_string()))?;
        let api = api.unwrap_or_default();
        match api.failures.first() {
            Some(failure) => Err(DiscoveryError::Target(format!(
                "cannot load the `{}` document: {}",
                failure.key, failure.cause
            ))),
            None => Ok(api.catalog),
        }
    }

    fn build_model(&self, catalog: &Catalog) -> ApiModel {
        let scenario = self.client.scenario();
        let has_slot = |slot: &&String| {
            self.client
                .accounts
                .iter()
                .all(|account| account.principal.slots.contains_key(*slot))
        };
        let mut slots = Vec::from_iter(
            self.client.accounts[0]
                .principal
                .slots
                .keys()
                .filter(has_slot)
                .cloned(),
        );
        if !slots.iter().any(|slot| slot == "actor") {
            slots.push("actor".into());
        }
        let operations = catalog
            .operations
            .iter()
            .filter(|operation| !operation.is_excluded(&scenario.api.exclusions));
        let base_url = url::Url::parse(&self.client.get_base_url().to_pattern(|_| "x".into())).ok();
        let mut model = ApiModel::new(
            operations,
            base_url.as_ref().map_or("", url::Url::path),
            slots,
        );
        model.credential_headers.extend(
            scenario
                .auth
                .iter()
                .flat_map(|auth| &auth.headers)
                .map(|(name, _)| name.to_lowercase()),
        );
        model
    }

    /// Lists what `run` may call. It only fetches the description.
    pub async fn describe_plan(&self) -> Result<String, DiscoveryError> {
        let catalog = self.load_catalog().await?;
        // Whether the target has a shared agent or model decides which collections are parents.
        let models = [create_placeholder_configuration(), HashMap::new()].map(|configuration| {
            let mut model = self.build_model(&catalog);
            model.find_resources(configuration);
            model
        });
        Ok(describe_plan(
            &catalog,
            &self.client.scenario().api.exclusions,
            &models,
        ))
    }

    /// Writes a verified scenario to `output_path`.
    pub async fn run(mut self, output_path: &Path) -> Result<Discovered, DiscoveryError> {
        let started_at = std::time::Instant::now();
        let catalog = self.load_catalog().await?;
        let directory = run_directory::get_default_path(&self.client.context.run_id);
        let header = LedgerHeader {
            run_id: self.client.context.run_id.clone(),
            accounts_path: std::path::absolute(self.accounts.path())
                .unwrap_or_else(|_| self.accounts.path().into()),
            accounts: (self.client.accounts.iter().map(|account| {
                (
                    account.principal.label.clone(),
                    account.principal.slots.clone(),
                )
            }))
            .collect(),
        };
        let ledger_path = directory.join(LEDGER_FILE);
        let ledger = Ledger::create(&ledger_path, header)
            .map_err(|error| DiscoveryError::File(ledger_path, error))?;
        let result = self.explore_target(&catalog, &ledger).await;
        let monitor = self.client.pacer.monitor.clone();
        let stop = monitor.stopped();
        let remover = Remover {
            client: &self.client,
            ledger: &ledger,
        };
        let mut discovered = Discovered {
            cleanup: remover.clean_up().await,
            request_count: self.client.pacer.request_count(),
            operation_count: catalog.operations.len(),
            directory,
            ..Discovered::default()
        };
        let mut exploration = match stop.map_or(result, |stop| Err(DiscoveryError::Stopped(stop))) {
            Ok(result) => result,
            Err(error) => {
                discovered.error = Some(error);
                return Ok(discovered);
            }
        };
        if !exploration.public_routes.is_empty() {
            self.accounts.add_exclusions(
                exploration.public_routes.clone(),
                "REVIEW: declared public, and return users' objects to anyone",
            );
        }
        self.options.timeout = self.options.timeout.map(|timeout| {
            timeout
                .saturating_sub(started_at.elapsed())
                .max(timeout / 8)
        });
        let verifier = Verifier {
            accounts: &self.accounts,
            options: self.options.clone(),
            monitor: &monitor,
            request_count: Default::default(),
            directory: &discovered.directory,
            output_path,
        };
        let save = |text: &str| {
            save_scenario(text, output_path, self.accounts.path())
                .map_err(|error| DiscoveryError::File(output_path.into(), error))
        };
        discovered.error = verifier
            .verify_scenario(&mut exploration, &mut discovered.cleanup, save)
            .await
            .err();
        // `cleanup` needs the scenario of controls that left something.
        if discovered.error.is_some() && discovered.cleanup.failed.is_empty() {
            let _ = std::fs::remove_file(output_path);
        }
        discovered.request_count += verifier.request_count.get();
        discovered.stores = exploration
            .stores
            .iter()
            .map(|store| store.summarize())
            .collect();
        (discovered.skipped, discovered.leaking_paths) =
            (exploration.skipped, exploration.leaking_paths);
        Ok(discovered)
    }

    async fn explore_target(
        &mut self,
        catalog: &Catalog,
        ledger: &Ledger,
    ) -> Result<Exploration, DiscoveryError> {
        for account in 0..self.client.accounts.len() {
            self.create_account(account, ledger).await?;
            self.client.log_in(account).await?;
        }
        let mut model = self.build_model(catalog);
        let configuration = find_configuration(&self.client, &model).await;
        model.find_resources(configuration);
        let mut resources = list_writable_resources(&model);
        resources.retain(|resource| model.find_obstacle(*resource).is_none());
        resources.extend(Vec::from_iter(resources.iter().filter_map(|resource| {
            model.resources[*resource].session.as_ref()?.container
        })));
        resources.sort_unstable();
        resources.dedup();
        let factory = ObjectFactory {
            existing_data: ExistingData::scan(&self.client, &model, &resources).await?,
            client: &self.client,
            model: &model,
            ledger,
            key_count: Default::default(),
            unread_resources: Default::default(),
        };
        Ok(Exploration::explore(&factory).await)
    }

    /// Sends the `setup` of a generated principal.
    async fn create_account(
        &mut self,
        account: usize,
        ledger: &Ledger,
    ) -> Result<(), DiscoveryError> {
        let scenario = self.client.context.scenario.clone();
        let Principals::Generated(generate) = &scenario.principals else {
            return Ok(());
        };
        let Some(setup) = &generate.setup else {
            return Ok(());
        };
        let entry = LedgerEntry {
            kind: EntryKind::Account,
            store: "principals".into(),
            account,
            ..LedgerEntry::default()
        };
        let index = ledger
            .append_entry(entry)
            .map_err(|error| DiscoveryError::File(LEDGER_FILE.into(), error))?;
        let (result, _) = self.client.send_request(account, setup, true, false).await;
        // The other captures may be credentials, which must stay out of the ledger.
        let mut ids = result.captures.clone();
        ids.retain(|name, _| {
            name == "tenant" || name == "actor" || name.to_lowercase().ends_with("id")
        });
        let state = if result.observation.class == ResponseClass::Refused {
            EntryState::Gone
        } else {
            EntryState::Stored
        };
        ledger.update_entry(index, |entry| (entry.state, entry.variables) = (state, ids));
        apply_setup_captures(&mut self.client, account, result.captures);
        match result.observation.class {
            ResponseClass::Success => Ok(()),
            _ => Err(DiscoveryError::Target(format!(
                "`setup` failed: {}",
                result.observation
            ))),
        }
    }
}

fn apply_setup_captures(client: &mut Client, account: usize, captures: Fields) {
    let account = &mut client.accounts[account];
    let ids = captures
        .iter()
        .filter(|(name, _)| *name == "tenant" || *name == "actor");
    account
        .principal
        .slots
        .extend(ids.map(|(name, id)| (name.clone(), id.clone())));
    account.client.add_fields(captures);
}

/// Removes what the `discover` that wrote `ledger_path` left. `accounts_path` defaults to its own.
pub async fn clean_up(
    ledger_path: &Path,
    accounts_path: Option<&Path>,
    options: &Options,
) -> Result<Cleanup, DiscoveryError> {
    let (header, ledger) = Ledger::open(ledger_path)
        .map_err(|error| DiscoveryError::File(ledger_path.into(), error))?;
    let Some(header) = header.filter(|_| !ledger.list_open_entries().is_empty()) else {
        return Ok(Cleanup::default());
    };
    let scenario = AccountsFile::load(accounts_path.unwrap_or(&header.accounts_path))?
        .to_placeholder_scenario()?;
    let mut client = Client::new(scenario, header.run_id, Pacer::new(options, Arc::default()))?;
    for (label, slots) in header.accounts {
        let principal = match &client.scenario().principals {
            Principals::Generated(_) => Engine::restore_principal(label, slots),
            Principals::Listed(listed) => (listed
                .iter()
                .find(|principal| principal.label == label)
                .cloned())
            .ok_or_else(|| {
                DiscoveryError::Input(format!("the accounts file has no principal `{label}`"))
            })?,
        };
        client.add_account(principal);
    }
    for entry in ledger
        .list_open_entries()
        .into_iter()
        .map(|index| ledger.get_entry(index))
    {
        if entry.account >= client.accounts.len() {
            return Err(DiscoveryError::Input(format!(
                "{}: an entry names no account",
                ledger_path.display()
            )));
        }
        entry
            .markers
            .iter()
            .for_each(|marker| client.context.scanner.register_marker(*marker));
        match entry.kind {
            EntryKind::Account => apply_setup_captures(&mut client, entry.account, entry.variables),
            // A failure shows as an entry that was not removed.
            _ => drop(client.log_in(entry.account).await),
        }
    }
    let remover = Remover {
        client: &client,
        ledger: &ledger,
    };
    Ok(remover.clean_up().await)
}
