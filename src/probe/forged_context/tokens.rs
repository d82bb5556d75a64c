//! Sends tokens that must be refused, spread over accounts so that none is locked.

use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::{Connections, PathState, Planner, REPLICA_COUNT, Variant};
use crate::history::{Mutations, Pair, PrincipalId};
use crate::probe::claims::{ClaimLocation, ClaimableSlots, add_claims};
use crate::scenario::{Auth, JsonTemplate};
use crate::transport::{Forgery, ForgeryKind, RequestCapabilities};

const LOCKOUT_REASON: &str = "more invalid tokens could lock an account: add accounts, or exempt them from the lockout and raise --max-invalid-tokens";

/// One kind of credential on one path.
struct TokenCase {
    path: Rc<PathState>,
    name: &'static str,
    kind: ForgeryKind,
    /// False if no token that names an account is sent.
    names_account: bool,
    /// The run signs the tokens, so it can add accounts.
    is_self_signed: bool,
    copy_count: usize,
}

/// Assigns each case to the accounts that have been used least.
#[derive(Default)]
struct TokenBudget {
    named_counts: HashMap<PrincipalId, usize>,
    caller_counts: HashMap<PrincipalId, usize>,
    /// For each pair of the scenario, the copies that were generated for tokens.
    added_pairs: HashMap<Pair, Vec<Pair>>,
}

pub fn plan_cases(planner: &mut Planner) {
    let stores = planner.list_stores();
    let paths = stores.iter().flat_map(|store| planner.list_paths(store));
    let mut cases: Vec<TokenCase> = paths.flat_map(|path| list_cases(&path)).collect();
    let can_add_accounts =
        !planner.run.shares_accounts() && cases.iter().all(|case| case.is_self_signed);
    let limit = planner.run.options.max_invalid_tokens;
    let account_count = (!can_add_accounts).then(|| planner.iter_principals().count());
    let capacity = account_count.map_or(usize::MAX, |count| count.saturating_mul(limit));
    for case in remove_excess_cases(&mut cases, capacity) {
        planner.skip_case(case.name, case.path.id, LOCKOUT_REASON);
    }
    add_replica_copies(&mut cases, account_count, limit);
    // Assign model paths first, which have the fewest accounts, and then the cases that send
    // several copies.
    cases.sort_by_key(|case| (!case.path.is_model(), case.copy_count == 1));
    let mut budget = TokenBudget::default();
    for case in &cases {
        if let Some(pair) = budget.assign_pair(planner, case, can_add_accounts) {
            let variant = build_variant(case.name, case.kind).with_ban_risk(true);
            // The copies are sent together even on a model path, which a refused token never reaches.
            let connections = Connections::Fresh(case.copy_count);
            planner.add_read_case_over(&variant, &case.path, pair, connections);
        }
    }
}

fn list_cases(path: &Rc<PathState>) -> Vec<TokenCase> {
    let first_step = path.request.steps.first();
    let auth = first_step.and_then(|step| step.auth.as_deref());
    let Some(auth) = auth.filter(|_| RequestCapabilities::from_request(&path.request).has_headers)
    else {
        return Vec::new();
    };
    let mut kinds = vec![("no-token", ForgeryKind::NoToken, false)];
    // Any token may be a JWT, but signing one with invalid claims needs the key from `jwt`.
    if auth.jwt.is_some()
        || auth.bearer.is_some()
        || auth.oauth2.is_some()
        || auth.command.is_some()
    {
        kinds.extend([
            ("altered-token", ForgeryKind::Altered, true),
            ("unsigned-token", ForgeryKind::Unsigned, true),
        ]);
    }
    if auth.jwt.is_some() {
        let [has_audience, has_issuer] = ["aud", "iss"].map(|name| has_jwt_claim(auth, name));
        kinds.extend([
            ("expired-token", ForgeryKind::Expired, true),
            ("other-audience", ForgeryKind::OtherAudience, has_audience),
            ("other-issuer", ForgeryKind::OtherIssuer, has_issuer),
        ]);
    }
    let build_case = |(name, kind, names_account)| TokenCase {
        path: path.clone(),
        name,
        kind,
        names_account,
        is_self_signed: auth.jwt.is_some(),
        copy_count: 1,
    };
    kinds.into_iter().map(build_case).collect()
}

fn has_jwt_claim(auth: &Auth, claim_name: &str) -> bool {
    let Some(JsonTemplate::Object(claims)) = auth.jwt.as_ref().map(|jwt| &jwt.claims) else {
        return false;
    };
    (claims.iter()).any(|(name, _)| name.to_constant().as_deref() == Some(claim_name))
}

/// Leaves `capacity` tokens: first each kind once, and then the altered one on each path, since a
/// route that skips verification accepts it. Returns the others.
fn remove_excess_cases(cases: &mut Vec<TokenCase>, capacity: usize) -> Vec<TokenCase> {
    let mut indexes: Vec<usize> = (0..cases.len())
        .filter(|index| cases[*index].names_account)
        .collect();
    indexes.sort_by_cached_key(|index| {
        let kind = cases[*index].kind;
        let is_repeat =
            (cases[..*index].iter()).any(|case| case.names_account && case.kind == kind);
        (
            is_repeat,
            kind != ForgeryKind::Altered,
            kind != ForgeryKind::Unsigned,
        )
    });
    let (excess, mut positions) = (indexes.get(capacity..).unwrap_or_default(), 0..);
    let is_excess = |_: &mut TokenCase| {
        positions
            .next()
            .is_some_and(|index| excess.contains(&index))
    };
    cases.extract_if(.., is_excess).collect()
}

/// Repeats each kind across replicas on one path, since a replica verifies tokens alike on all.
/// With a fixed `account_count`, it adds no copy that would take an account over its limit.
fn add_replica_copies(cases: &mut [TokenCase], account_count: Option<usize>, limit: usize) {
    let token_count = cases.iter().filter(|case| case.names_account).count();
    let mut repeatable_count = account_count
        .map(|count| {
            let spare_count = count.saturating_mul(limit).saturating_sub(token_count);
            count
                .saturating_mul(limit / REPLICA_COUNT)
                .min(spare_count / (REPLICA_COUNT - 1))
        })
        .unwrap_or(usize::MAX);
    let paths = cases.iter().map(|case| &case.path);
    let cheapest_route = paths
        .filter(|path| RequestCapabilities::from_request(&path.request).has_query)
        .min_by_key(|path| (path.is_model(), path.changes_state()))
        .map(|path| path.id);
    for case in (cases.iter_mut()).filter(|case| Some(case.path.id) == cheapest_route) {
        if !case.names_account || repeatable_count > 0 && limit >= REPLICA_COUNT {
            repeatable_count -= usize::from(case.names_account);
            case.copy_count = REPLICA_COUNT;
        }
    }
}

impl TokenBudget {
    fn assign_pair(
        &mut self,
        planner: &mut Planner,
        case: &TokenCase,
        can_add_accounts: bool,
    ) -> Option<Pair> {
        let few_pairs = planner.list_representative_pairs(&case.path);
        let default_pair = *few_pairs.last()?;
        if !case.names_account {
            return Some(default_pair);
        }
        let mut candidates = vec![default_pair];
        candidates.extend(planner.select_pairs(&case.path.scope).all.iter().rev());
        candidates.extend(self.added_pairs.get(&default_pair).into_iter().flatten());
        let limit = planner.run.options.max_invalid_tokens;
        let get_count = |counts: &HashMap<_, usize>, id| counts.get(&id).copied().unwrap_or(0);
        candidates
            .retain(|pair| get_count(&self.named_counts, pair.owner) + case.copy_count <= limit);
        // On a model path, any other principal's canary and controls would be model calls.
        let is_used = |id| (few_pairs.iter()).any(|pair| pair.owner == id || pair.prober == id);
        let get_cost = |pair: &Pair| {
            (
                case.path.is_model() && !(is_used(pair.owner) && is_used(pair.prober)),
                get_count(&self.named_counts, pair.owner),
                get_count(&self.caller_counts, pair.prober),
            )
        };
        let pair = if let Some(pair) = candidates.into_iter().min_by_key(get_cost) {
            pair
        } else if can_add_accounts && limit > 0 {
            let pair = planner.clone_principals("token", &[default_pair])[0];
            let reversed = Pair {
                prober: pair.owner,
                owner: pair.prober,
            };
            let added_pairs = self.added_pairs.entry(default_pair).or_default();
            added_pairs.extend([pair, reversed]);
            pair
        } else {
            planner.skip_case(case.name, case.path.id, LOCKOUT_REASON);
            return None;
        };
        *self.named_counts.entry(pair.owner).or_default() += case.copy_count;
        *self.caller_counts.entry(pair.prober).or_default() += case.copy_count;
        Some(pair)
    }
}

fn build_variant(name: &str, kind: ForgeryKind) -> Rc<Variant> {
    Variant::new(name, move |context| {
        let (run, owner) = (context.run, context.run.get_principal(context.pair.owner));
        let forgery = Forgery {
            kind,
            victim: owner.client.clone(),
        };
        let spec = context
            .build_impersonation()
            .with_overrides(|overrides| overrides.forgery = Some(forgery))
            .with_mutations(Mutations::TOKEN);
        let mut specs = vec![spec.clone()];
        // Without a token, a target may fall back to identity headers.
        if kind == ForgeryKind::NoToken {
            let claims = ClaimableSlots::new(&Default::default(), &owner.slots.borrow());
            let headers =
                claims.list_claims(run, run.get_store(context.path), &[ClaimLocation::Header]);
            specs.push(add_claims(spec, &headers));
        }
        Ok(specs)
    })
}
