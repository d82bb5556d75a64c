//! Sends the attacks of one case, and records how far they prove anything.

mod comparing;
mod later_pages;
mod links;

use std::collections::HashSet;

use super::attacks::{AttackFinder, Variant};
use super::call::{BuiltRequest, Call, Side};
use super::candidates::CandidateFinder;
use super::fixture::Sweep;
use super::gap::Gap;
use super::harvest::is_capability;
use super::identifiers::Origin;
use super::knowledge::{Fit, Knowledge};
use super::learner::may_have_stored;
use super::party::Party;
use super::target::Target;
use crate::catalog::Security;
use crate::engine::{Abortable, JobContext, OperationResult};
use crate::history::{CaseId, Mutations, Precondition, ResponseClass, StoreId};
use crate::transport::{Forgery, ForgeryKind};

const MAX_ATTACKS_PER_CASE: usize = 120;
/// The optional inputs are tried with this many of the fits of each mode.
const MAX_FITS_WITH_OPTIONS: usize = 3;

/// What the prober's legitimate request for one fit returned.
#[derive(Clone, Copy, Default)]
pub struct OwnRead {
    pub is_refused: bool,
    pub has_marker: bool,
}

/// What the jobs of one target share between their cases.
pub struct TargetContext<'a> {
    pub job: &'a JobContext,
    pub sweep: &'a Sweep,
    pub knowledge: &'a Knowledge,
    pub target: &'a Target,
    pub fits: &'a [Fit],
    pub owner: &'a Party,
}

pub struct CaseRunner<'a> {
    context: &'a TargetContext<'a>,
    pub case: CaseId,
    pub variant: Variant,
    pub prober: &'a Party,
    own_reads: &'a [OwnRead],
    attack_count: u16,
    comparison_count: usize,
    /// A store whose canary a conclusive attack was aimed at.
    pub store: Option<StoreId>,
    pub is_conclusive: bool,
    pub has_leaked: bool,
    pub gap: Option<Gap>,
    pub preconditions: Vec<Precondition>,
    /// The fits whose basic attack the target refused.
    pub refused_fits: HashSet<usize>,
}

impl<'a> CaseRunner<'a> {
    pub fn new(
        context: &'a TargetContext<'a>,
        (case, variant): (CaseId, Variant),
        prober: &'a Party,
        own_reads: &'a [OwnRead],
    ) -> Self {
        Self {
            context,
            case,
            variant,
            prober,
            own_reads,
            attack_count: 0,
            comparison_count: 0,
            store: None,
            is_conclusive: false,
            has_leaked: false,
            gap: None,
            preconditions: Vec::new(),
            refused_fits: HashSet::new(),
        }
    }

    fn build_attack(&self, call: &Call) -> Option<BuiltRequest> {
        let TargetContext {
            job,
            knowledge,
            target,
            owner,
            ..
        } = *self.context;
        let mut request = call.build_request(target, &knowledge.table, self.prober, owner)?;
        if call.mutations.contains(Mutations::TOKEN) {
            request.spec.overrides.forgery = Some(Forgery {
                kind: ForgeryKind::NoToken,
                victim: job.run.get_principal(owner.principal).client.clone(),
            });
        }
        Some(request)
    }

    fn add_gap(&mut self, gap: Gap) {
        self.gap = self.gap.max(Some(gap));
    }

    /// Sends the attacks that name something of the owner, or else those that do not.
    pub async fn send_attacks(&mut self, names_owner: bool) -> Abortable {
        let TargetContext {
            knowledge,
            target,
            fits,
            owner,
            ..
        } = *self.context;
        for (fit_index, fit) in fits.iter().enumerate() {
            let rank = fits[..fit_index]
                .iter()
                .filter(|other| other.mode_index == fit.mode_index)
                .count();
            // An option on a shared object may still return a colleague's private data.
            let is_selected = match self.variant {
                Variant::Filter | Variant::Option => rank < MAX_FITS_WITH_OPTIONS,
                _ => self.is_outsider(fit),
            };
            if !is_selected {
                continue;
            }
            let finder = CandidateFinder {
                table: &knowledge.table,
                owner,
                target,
            };
            for call in (AttackFinder { finder, fit }).list_calls(self.variant) {
                let is_finished = self.has_leaked
                    || matches!(self.gap, Some(Gap::Incomplete | Gap::MayStore))
                    || usize::from(self.attack_count) >= MAX_ATTACKS_PER_CASE;
                if !is_finished
                    && let Some(request) = self.build_attack(&call)
                    && self.is_foreign(&call, &request) == names_owner
                    && (names_owner || self.variant != Variant::OwnParent)
                    && !self.sends_capability(&call, &request)
                {
                    self.evaluate_attack(fit_index, &call, request).await?;
                }
            }
            if self.variant == Variant::Option && !names_owner && self.gap.is_none() {
                self.follow_own_cursor(fit).await?;
            }
        }
        Ok(())
    }

    fn is_foreign(&self, call: &Call, request: &BuiltRequest) -> bool {
        let target = self.context.target;
        !request.foreign_ids.is_empty()
            || target.is_listed() && target.names_object() && call.listed_side == Side::Owner
    }

    fn is_outside_scope(&self, store: StoreId) -> bool {
        let (run, owner) = (&self.context.job.run, self.context.owner.principal);
        let history = run.history();
        let scope = match self.context.target.is_listed() && self.context.target.path.store == store
        {
            true => &self.context.target.path.scope,
            false => &run.stores[store.index()].scope,
        };
        history[self.prober.principal]
            .find_boundary(&history[owner], scope)
            .is_some()
    }

    /// False if the prober may read all that `fit` returns.
    fn is_outsider(&self, fit: &Fit) -> bool {
        let addressed = fit
            .call
            .find_store(self.context.target, &self.context.knowledge.table);
        let mut stores = (fit.stores.iter().copied())
            .chain(addressed.map(|(store, _)| store))
            .peekable();
        stores.peek().is_none() || stores.any(|store| self.is_outside_scope(store))
    }

    /// True if the request holds a value, such as a share link's, whose holder is meant to have access.
    fn sends_capability(&self, call: &Call, request: &BuiltRequest) -> bool {
        let TargetContext {
            knowledge, target, ..
        } = *self.context;
        let Some(operation) = &target.operation else {
            return false;
        };
        let is_public = operation.security == Security::Public;
        let mut foreign_ids = call
            .iter_ids()
            .filter(|(_, id)| request.foreign_ids.contains(id));
        foreign_ids.any(|(index, id)| {
            let (key, identifier) = knowledge.table.get(id);
            match &key.origin {
                Origin::Field { name, .. } => {
                    let input = &target.inputs[index];
                    is_public && !name.ends_with("id")
                        || input
                            .nouns
                            .iter()
                            .chain([&input.name])
                            .any(|noun| is_capability(noun))
                }
                _ => {
                    is_public
                        && identifier
                            .nouns
                            .iter()
                            .take(2)
                            .any(|noun| is_capability(noun))
                }
            }
        })
    }

    async fn send_attack(&mut self, request: &BuiltRequest) -> Abortable<OperationResult> {
        self.attack_count += 1;
        let (job, spec) = (self.context.job, request.spec.clone());
        let result = job
            .send_attack(self.case, &request.path, spec, self.attack_count)
            .await?;
        self.has_leaked |= job.run.has_foreign_evidence(&result);
        let observation = &result.response.observation;
        match observation.class {
            _ if may_have_stored(self.context.target, &result) => self.add_gap(Gap::MayStore),
            ResponseClass::Success | ResponseClass::Refused => {}
            ResponseClass::ServerError if observation.server_error_count > 1 => {}
            _ => self.add_gap(Gap::Incomplete),
        }
        Ok(result)
    }

    async fn evaluate_attack(
        &mut self,
        fit_index: usize,
        call: &Call,
        request: BuiltRequest,
    ) -> Abortable {
        let TargetContext {
            job,
            knowledge,
            target,
            fits,
            owner,
            ..
        } = *self.context;
        let (fit, own_read) = (&fits[fit_index], self.own_reads[fit_index]);
        let result = self.send_attack(&request).await?;
        let names_object = self.is_foreign(call, &request)
            && call.iter_ids().all(|(index, _)| fit.call.has_input(index));
        let is_plain =
            !result.is_success() || !result.response.observation.marker_matches.is_empty();
        if self.has_leaked {
            return Ok(());
        } else if own_read.is_refused {
            self.add_gap(Gap::ProberRefused);
            return Ok(());
        } else if !result.is_success() && self.variant.is_basic() {
            self.refused_fits.insert(fit_index);
        }
        // The prober was answered for the owner's object, and no marker says with what.
        let needs_comparison =
            names_object && !is_plain && !call.mutations.contains(Mutations::TOKEN);
        if needs_comparison {
            self.follow_links(&request, &result).await?;
        }
        let is_conclusive = if self.has_leaked {
            true
        } else if needs_comparison
            && (self.refused_fits.contains(&fit_index) && self.variant == Variant::Option
                || fit.stores.is_empty() && self.variant != Variant::Option)
        {
            self.compare_responses(call).await?
        } else if !fit.has_evidence() {
            !result.is_success() && names_object
        } else if fit.stores.is_empty()
            && owner.is_named_in(&job.run, &result.response.bodies, &request.sent_texts)
        {
            self.add_gap(Gap::Undecided);
            false
        } else {
            true
        };
        let has_cue = request.path.request.queries_by_topic();
        if !is_plain
            && !names_object
            && !has_cue
            && !self.has_leaked
            && (own_read.has_marker || self.variant.is_basic())
        {
            self.search_later_pages(call, fit, &result).await?;
        }
        if is_conclusive {
            self.is_conclusive = true;
            let addressed = fit
                .call
                .find_store(target, &knowledge.table)
                .map(|(store, _)| store);
            self.store = self.store.or(fit.stores.first().copied()).or(addressed);
        }
        Ok(())
    }
}
