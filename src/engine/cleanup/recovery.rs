//! Rebuilds an earlier run from its ledger, in order to clean up after it.

use std::rc::Rc;
use std::sync::Arc;

use crate::engine::accounts::AccountPaths;
use crate::engine::clock::RunClock;
use crate::engine::ledger::entry::ResourceKind;
use crate::engine::ledger::file::Ledger;
use crate::engine::ledger::line::LedgerHeader;
use crate::engine::options::Options;
use crate::engine::plan::error::PlanError;
use crate::engine::principal::create_disposable_principal;
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::engine::target::network::NetworkTarget;
use crate::scenario::{Fields, Principals, Scenario};

pub fn recover_run(
    scenario: Arc<Scenario>,
    options: Options,
    header: LedgerHeader,
    ledger: Ledger,
) -> Result<Services, PlanError> {
    let clock = RunClock::new(Arc::default(), options.timeout);
    let mut run = RunContext::new(scenario.clone(), options, clock, header.run_id)?;
    let account_paths = AccountPaths::new(&scenario, &run.recorder);
    // The ledger omits the principals that stored nothing, so placeholders keep the ids aligned.
    let principal_count = ledger
        .principals
        .iter()
        .map(|recorded| recorded.id.index() + 1)
        .max();
    let placeholder = (
        create_disposable_principal(String::new(), Fields::new()),
        false,
    );
    let mut principals = vec![placeholder; principal_count.unwrap_or(0)];
    for recorded in &ledger.principals {
        let principal = match &scenario.principals {
            Principals::Generated(_) => {
                create_disposable_principal(recorded.label.clone(), recorded.slots.clone())
            }
            Principals::Listed(listed) => {
                let labels = listed.iter().map(|principal| &principal.label);
                (listed
                    .iter()
                    .find(|principal| principal.label == recorded.label)
                    .cloned())
                .ok_or_else(|| PlanError::for_unknown_name("principal", &recorded.label, labels))?
            }
        };
        principals[recorded.id.index()] = (principal, recorded.is_lookalike);
    }
    for (principal, is_lookalike) in principals {
        run.register_principal(principal, is_lookalike);
    }
    let services = Services::new(run, account_paths, Rc::new(NetworkTarget));
    for entry in (ledger.entries.iter()).filter(|entry| entry.resource == ResourceKind::Account) {
        services
            .sender
            .accounts
            .apply_setup_captures(entry.caller, entry.slots.clone());
    }
    *services.ledger.borrow_mut() = ledger;
    Ok(services)
}
