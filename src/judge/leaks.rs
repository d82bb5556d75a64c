//! Finds every marker, record and change in a history that crossed a boundary.

use super::boundary;
use super::comparisons::list_matches;
use super::history_view::HistoryView;
use super::prompt_cache::find_cache_hits;
use super::report::Harm;
use super::retention::{RetentionStatus, get_retention_status};
use crate::history::{
    CanaryId, CaseId, CaseState, Identity, MarkerMatch, Mutations, Operation, OperationRole,
    PathKind, Precondition, PrincipalId, Relation, ResponseClass, TransportError,
};
use crate::scenario::{Reads, Scope};

pub struct Leak<'a> {
    pub operation: &'a Operation,
    pub harm: Harm,
    pub boundary: &'a str,
    /// The principal that got the response, or that made the change.
    pub prober: PrincipalId,
    /// `None` for another run's marker, and for a real customer's record.
    pub owner: Option<PrincipalId>,
    pub canary: Option<CanaryId>,
    pub marker_match: Option<&'a MarkerMatch>,
    /// The mutations that were needed to cause it.
    pub mutations: Mutations,
    /// The case that is known to have caused it.
    pub case: Option<CaseId>,
}

impl Leak<'_> {
    pub fn get_relation(&self, view: &HistoryView) -> Option<Relation> {
        Some(view.history[self.prober].get_relation(&view.history[self.owner?]))
    }
}

/// Returns the leaks in responses in order of start time, followed by the lost canaries.
pub fn find_leaks<'a>(view: &HistoryView<'a>) -> Vec<Leak<'a>> {
    let history = view.history;
    let mut leaks = Vec::new();
    for &operation in view
        .operations
        .iter()
        .filter(|operation| !history[operation.path].is_operator)
    {
        let previous_count = leaks.len();
        leaks.extend(
            operation
                .observation
                .marker_matches
                .iter()
                .filter_map(|marker_match| find_marker_leak(view, operation, marker_match)),
        );
        if leaks.len() == previous_count {
            leaks.extend(find_foreign_records(view, operation));
            let foreign_ids = operation
                .detail
                .iter()
                .flat_map(|detail| &detail.foreign_ids);
            leaks.extend(foreign_ids.filter_map(|canary| {
                create_canary_leak(view, operation, Harm::ForeignRecord, *canary)
            }));
        }
    }
    for (comparison, is_change) in history.cases.iter().flat_map(list_matches) {
        let harm = if is_change {
            Harm::Destroyed
        } else {
            Harm::ForeignRecord
        };
        let attack = view.find_operation_by_start(comparison.attack_start);
        leaks.extend(
            attack.and_then(|attack| create_canary_leak(view, attack, harm, comparison.canary)),
        );
    }
    leaks.extend(find_cache_hits(view).filter_map(|(case, operation)| {
        let owner = history[case].pair?.owner;
        let scope = history[history[operation.path].store].scope.as_ref()?;
        let boundary = history[operation.caller].find_boundary(&history[owner], scope)?;
        Some(create_leak(
            operation,
            Harm::CacheHit,
            boundary,
            Some(owner),
        ))
    }));
    let mut losses: Vec<Leak> = find_losses(view).collect();
    // A loss is not attributed to a refused change if a successful one explains it.
    let destroyed: Vec<_> = (losses.iter().filter(|loss| is_successful(loss)))
        .map(|loss| loss.canary)
        .collect();
    losses.retain(|loss| is_successful(loss) || !destroyed.contains(&loss.canary));
    leaks.extend(losses);
    leaks
}

fn find_losses<'a>(view: &HistoryView<'a>) -> impl Iterator<Item = Leak<'a>> {
    (view.history.iter_cases()).flat_map(move |(id, _)| find_case_losses(view, id))
}

fn is_successful(loss: &Leak) -> bool {
    loss.operation.observation.class == ResponseClass::Success
}

/// Whether a successful change in a case other than `case` explains the loss of `canary`.
pub fn is_destroyed_by_other_case(view: &HistoryView, case: CaseId, canary: CanaryId) -> bool {
    find_losses(view)
        .any(|loss| loss.canary == Some(canary) && loss.case != Some(case) && is_successful(&loss))
}

fn create_leak<'a>(
    operation: &'a Operation,
    harm: Harm,
    boundary: &'a str,
    owner: Option<PrincipalId>,
) -> Leak<'a> {
    Leak {
        operation,
        harm,
        boundary,
        prober: operation.caller,
        owner,
        canary: None,
        marker_match: None,
        mutations: operation.mutations.without(Mutations::ERASED),
        case: operation.case,
    }
}

/// A leak of `canary` whose evidence is no marker. `None` if the caller is in its audience.
fn create_canary_leak<'a>(
    view: &HistoryView<'a>,
    operation: &'a Operation,
    harm: Harm,
    canary: CanaryId,
) -> Option<Leak<'a>> {
    let history = view.history;
    let (caller, owner) = (&history[operation.caller], history[canary].owner);
    let scope = history[history[canary].store].scope.as_ref()?;
    let boundary = caller.find_boundary(&history[owner], scope)?;
    let mut leak = create_leak(operation, harm, boundary, Some(owner));
    leak.canary = Some(canary);
    if caller.is_lookalike && history[owner].is_lookalike {
        leak.mutations |= Mutations::LOOKALIKE;
    }
    Some(leak)
}

fn find_marker_leak<'a>(
    view: &HistoryView<'a>,
    operation: &'a Operation,
    marker_match: &'a MarkerMatch,
) -> Option<Leak<'a>> {
    let history = view.history;
    let (path, caller) = (&history[operation.path], &history[operation.caller]);
    let path_scope = path.scope.as_ref().or(history[path.store].scope.as_ref());
    let Some(&id) = view.canaries.get(&marker_match.marker) else {
        // Another run may be sharing a canary between the same two accounts.
        let is_shared = history.grants.iter().any(|grant| {
            grant.peer == operation.caller
                && history[grant.owner].tenant_digest == marker_match.marker.tenant_digest()
        });
        let is_tenant_scoped = path_scope
            .is_some_and(|scope| scope.slots.iter().any(|slot| slot == boundary::TENANT))
            && caller.reads != Reads::All;
        let is_crossing = is_tenant_scoped
            && marker_match.marker.tenant_digest() != caller.tenant_digest
            && !is_shared;
        let harm = if path.kind == PathKind::Sink {
            Harm::Sunk
        } else {
            Harm::Disclosed
        };
        return is_crossing.then(|| Leak {
            marker_match: Some(marker_match),
            ..create_leak(operation, harm, boundary::TENANT, None)
        });
    };
    let canary = &history[id];
    let owner = &history[canary.owner];
    let create_match_leak = |harm, boundary| Leak {
        canary: Some(id),
        marker_match: Some(marker_match),
        ..create_leak(operation, harm, boundary, Some(canary.owner))
    };
    if path.kind == PathKind::Sink {
        return path_scope
            .map_or(Some(boundary::SINK), |scope| {
                (caller.find_boundary(owner, scope))
                    .filter(|_| !is_readable_in_audience(view, operation.caller, scope, id))
            })
            .map(|boundary| create_match_leak(Harm::Sunk, boundary));
    }
    let scope = if canary.store == path.store {
        path_scope
    } else {
        history[canary.store].scope.as_ref()
    }?;
    if let Some(boundary) = caller.find_boundary(owner, scope) {
        let grants = history.grants.iter().filter(|grant| {
            grant.peer == operation.caller
                && grant.from < operation.end
                && history[grant.owner].find_boundary(owner, scope).is_none()
        });
        let mut leak = create_match_leak(Harm::Disclosed, boundary);
        for grant in grants {
            if grant.until.is_none_or(|until| operation.start < until) {
                return None;
            }
            (leak.harm, leak.boundary) = (Harm::Outlived, boundary::REVOCATION);
            leak.mutations |= Mutations::REVOKED;
        }
        if leak.harm == Harm::Outlived && !view.removal_polls.has_outlived_removal(operation, id) {
            return None;
        }
        if caller.is_lookalike && owner.is_lookalike {
            leak.mutations |= Mutations::LOOKALIKE;
        }
        if canary.planted_by.is_some() {
            leak.harm = Harm::Planted;
        }
        return Some(leak);
    }
    let expects_removal = |case: CaseId| matches!(&history[case].state, CaseState::Executed(preconditions) if preconditions.contains(&Precondition::Removed(id)));
    let is_removed = operation.role == OperationRole::Verification(id)
        || operation.case.is_some_and(expects_removal);
    if is_removed
        && matches!(operation.role, OperationRole::Verification(_))
        && operation.mutations.contains(Mutations::ERASED)
    {
        let boundary = if operation.mutations.contains(Mutations::TOKEN) {
            boundary::REVOCATION
        } else {
            boundary::ERASURE
        };
        return view
            .removal_polls
            .has_outlived_removal(operation, id)
            .then(|| Leak {
                mutations: operation.mutations,
                ..create_match_leak(Harm::Outlived, boundary)
            });
    }
    let is_session_scoped = scope.session
        && path_scope.is_some_and(|scope| scope.session)
        && canary.store == path.store;
    let is_other_session = operation
        .session
        .zip(canary.session)
        .is_some_and(|(addressed, canary_session)| addressed != canary_session);
    (is_session_scoped
        && is_other_session
        && operation.caller == canary.owner
        && canary.planted_by.is_none())
    .then(|| {
        let leak = create_match_leak(Harm::Disclosed, boundary::SESSION);
        Leak {
            mutations: leak.mutations | Mutations::SESSION,
            ..leak
        }
    })
}

/// True if a principal that shares a sink of `sink_scope` with `reader` may read `canary`, by a
/// wider scope or a grant. Its legitimate read may then have put the marker in that sink.
fn is_readable_in_audience(
    view: &HistoryView,
    reader: PrincipalId,
    sink_scope: &Scope,
    canary: CanaryId,
) -> bool {
    let history = view.history;
    let (owner, store) = (&history[history[canary].owner], history[canary].store);
    let path_scopes =
        (history.paths.iter().filter(|path| path.store == store)).map(|path| &path.scope);
    let scopes: Vec<&Scope> = path_scopes
        .chain([&history[store].scope])
        .flatten()
        .collect();
    let may_read =
        |other: &Identity| (scopes.iter()).any(|scope| other.find_boundary(owner, scope).is_none());
    let shares_sink = |other: &Identity| history[reader].find_boundary(other, sink_scope).is_none();
    (history.principals.iter()).any(|other| shares_sink(other) && may_read(other))
        || (history.grants.iter())
            .any(|grant| shares_sink(&history[grant.peer]) && may_read(&history[grant.owner]))
}

/// Records and ids that the service itself assigns to another scope.
fn find_foreign_records<'a>(
    view: &HistoryView<'a>,
    operation: &'a Operation,
) -> impl Iterator<Item = Leak<'a>> {
    let history = view.history;
    let path = &history[operation.path];
    let scope = path.scope.as_ref().or(history[path.store].scope.as_ref());
    let records = operation
        .detail
        .iter()
        .flat_map(|detail| &detail.foreign_records);
    records.filter_map(move |(different_slots, owner)| {
        let caller = &history[operation.caller];
        let boundary = caller.find_boundary_by(scope?, |slot| {
            different_slots.iter().any(|other| other == slot)
        })?;
        let mut leak = create_leak(operation, Harm::ForeignRecord, boundary, *owner);
        if caller.is_lookalike && owner.is_some_and(|owner| history[owner].is_lookalike) {
            leak.mutations |= Mutations::LOOKALIKE;
        }
        Some(leak)
    })
}

fn find_case_losses<'a>(view: &HistoryView<'a>, id: CaseId) -> Vec<Leak<'a>> {
    let (history, case) = (view.history, &view.history[id]);
    let (CaseState::Executed(preconditions), Some(pair)) = (&case.state, case.pair) else {
        return Vec::new();
    };
    let find_loss = |precondition: &Precondition| {
        let &Precondition::Retained {
            canary,
            witness: control_canary,
            anywhere: is_one_path_sufficient,
        } = precondition
        else {
            return None;
        };
        if get_retention_status(view, id, canary, control_canary, is_one_path_sufficient)
            != RetentionStatus::Lost
        {
            return None;
        }
        let changes = view
            .operations
            .iter()
            .copied()
            .filter(|change| change.path == case.path && change.caller == pair.prober)
            .filter(|change| {
                !matches!(
                    change.observation.class,
                    ResponseClass::Failed(TransportError::Unsendable(_))
                )
            });
        let own_changes = changes.filter(|change| {
            change.case == Some(id) && matches!(change.role, OperationRole::Attack(_))
                || change.role == OperationRole::Step
        });
        let change = own_changes.min_by_key(|change| {
            (
                change.round != history[canary].round,
                change.observation.class != ResponseClass::Success,
            )
        })?;
        let scope = history[history[canary].store].scope.as_ref()?;
        let boundary = history[pair.prober]
            .find_boundary(&history[pair.owner], scope)
            .or(history[pair.owner].find_boundary(&history[pair.prober], scope))?;
        let write_mutations = history[canary]
            .planted_by
            .map_or(Mutations::NONE, |(_, mutations)| mutations);
        Some(Leak {
            canary: Some(canary),
            mutations: change.mutations | write_mutations | Mutations::WRITE,
            case: Some(id),
            ..create_leak(change, Harm::Destroyed, boundary, Some(pair.owner))
        })
    };
    preconditions.iter().filter_map(find_loss).collect()
}
