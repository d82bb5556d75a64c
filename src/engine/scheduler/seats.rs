//! Runs the look-alikes whose `setup` was rejected again, with fewer accounts at a time.
//!
//! A rejected id cannot collide, so its cases hold. A rejection for lack of seats proves nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::read_case::ReadCase;
use super::read_runner::ReadCaseRunner;
use crate::engine::abort::CaseAbort;
use crate::engine::accounts::AccountManager;
use crate::engine::cleanup::cleaner::remove_early;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::plan::contents::Plan;
use crate::engine::services::Services;
use crate::history::{Operation, Pair, PrincipalId, ResponseClass};

const NO_SEAT: &str = "`setup` refused a look-alike's account, and a seat limit may be the cause: add seats, or a `teardown` that frees one";

/// The two accounts of a case, in either role.
type AccountPair = [PrincipalId; 2];

pub async fn rerun_rejected_lookalikes(services: &Services, plan: &Plan) {
    let (run, accounts) = (&services.run, &services.sender.accounts);
    let is_rejected = |id: PrincipalId| {
        run.get_principal(id).is_lookalike && accounts.find_rejection_time(id).is_some()
    };
    let mut pending: BTreeMap<AccountPair, Vec<ReadCase>> = BTreeMap::new();
    for read_case in
        plan.list_read_cases(|case| is_rejected(case.pair.owner) || is_rejected(case.pair.prober))
    {
        let Pair { prober, owner } = read_case.pair;
        let key = [prober.min(owner), prober.max(owner)];
        pending.entry(key).or_default().push(read_case);
    }
    if pending.is_empty() {
        return;
    }
    let mut seats = SeatAllocator::new(services);
    while let Some((pair, read_cases)) = pending.pop_first()
        && !run.clock.is_halted()
    {
        let later_accounts = pending.keys().flatten().copied().collect();
        let has_seats = seats.create_accounts(pair, &later_accounts).await;
        let cases: Vec<_> = read_cases.iter().map(|read_case| read_case.case).collect();
        run.recorder.supersede_cases(cases.clone(), Vec::new());
        if has_seats {
            let runner = ReadCaseRunner::new(services);
            runner.run_cases(&Vec::from_iter(&read_cases)).await;
        } else {
            for case in cases {
                (run.recorder).complete_case(case, Err(CaseAbort::Skipped(NO_SEAT.into())));
            }
        }
    }
    // The destructive jobs need seats too.
    if run.options.destructive {
        seats.tear_down_lookalikes(|_| true).await;
    }
}

struct SeatAllocator<'a> {
    services: &'a Services,
    accounts: &'a AccountManager,
    /// The most accounts that have existed at once.
    max_account_count: usize,
    removed_accounts: BTreeSet<PrincipalId>,
}

impl<'a> SeatAllocator<'a> {
    fn new(services: &'a Services) -> Self {
        let mut allocator = Self {
            services,
            accounts: &services.sender.accounts,
            max_account_count: 0,
            removed_accounts: BTreeSet::new(),
        };
        allocator.max_account_count = allocator.list_accounts().len();
        allocator
    }

    fn list_accounts(&self) -> BTreeSet<PrincipalId> {
        let exists = |entry: &&LedgerEntry| {
            entry.resource == ResourceKind::Account
                && entry.status == WriteStatus::Stored
                && entry.is_open()
        };
        let ledger = self.services.ledger.borrow();
        (ledger
            .entries
            .iter()
            .filter(exists)
            .map(|entry| entry.caller))
        .collect()
    }

    fn is_rejected(&self, id: PrincipalId) -> bool {
        self.accounts.find_rejection_time(id).is_some()
    }

    /// False if an account of `pair` may be missing for lack of a seat, and not because of its id.
    async fn create_accounts(
        &mut self,
        pair: AccountPair,
        later_accounts: &BTreeSet<PrincipalId>,
    ) -> bool {
        // A `teardown` that names only the tenant would remove the other accounts in it too.
        let teardown = self.accounts.paths.teardown.as_ref();
        if teardown.is_none_or(|path| path.uses_variable("tenant") && !path.uses_variable("actor"))
        {
            return (pair.iter()).all(|id| !self.is_rejected(*id) || self.has_later_account(*id));
        }
        // The accounts that later cases need go only if nothing else frees a seat.
        for keeps_later_accounts in [true, false] {
            self.tear_down_lookalikes(|id| {
                !(pair.contains(&id) || keeps_later_accounts && later_accounts.contains(&id))
            })
            .await;
            let existing_accounts = self.list_accounts();
            for id in pair
                .into_iter()
                .filter(|id| !existing_accounts.contains(id))
            {
                self.accounts.reset_account(id);
                self.services.default_canaries.clear_owner(id);
                self.accounts.ensure_logged_in(id).await.ok();
            }
            let account_count = self.list_accounts().len();
            self.max_account_count = self.max_account_count.max(account_count);
            // A target may also reject the id of an account that it has deleted.
            let is_id_rejected = |id: &PrincipalId| {
                account_count < self.max_account_count && !self.removed_accounts.contains(id)
            };
            if (pair.iter()).all(|id| !self.is_rejected(*id) || is_id_rejected(id)) {
                return true;
            }
        }
        false
    }

    /// True if an account in the tenant of `id` was created after its rejection, so that a seat was free.
    fn has_later_account(&self, id: PrincipalId) -> bool {
        let (history, setup) = (self.services.run.history(), &self.accounts.paths.setup);
        let is_later_account = |operation: &Operation| {
            setup
                .as_ref()
                .is_some_and(|setup| setup.id == operation.path)
                && operation.observation.class == ResponseClass::Success
                && Some(operation.start) > self.accounts.find_rejection_time(id)
                && !history[operation.caller].differs_in(&history[id], "tenant")
        };
        history.operations.iter().any(is_later_account)
    }

    async fn tear_down_lookalikes(&mut self, is_selected: impl Fn(PrincipalId) -> bool) {
        let mut selected = self.list_accounts();
        selected.retain(|id| self.services.run.get_principal(*id).is_lookalike && is_selected(*id));
        remove_early(self.services, &|entry| selected.contains(&entry.caller)).await;
        self.removed_accounts
            .extend(&selected - &self.list_accounts());
    }
}
