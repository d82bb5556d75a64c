//! Sends claims together, and separates those that could mask the others.
//!
//! A claim that is refused, or that acts as a filter, empties the response to its whole bundle.
//! Reads of the prober's own canary identify such names, once per path.

use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::Mutex;

use super::base_requests::{build_base_specs, get_claims};
use crate::engine::{Abortable, CanaryVisibility, ReadContext, Variant};
use crate::probe::claims::{Claim, ClaimLocation, add_claims, split_claims};
use crate::probe::tenant_claim;

/// The most combinations of one tenant claim with one actor claim that a case sends.
const MAX_COMBINATIONS: usize = 9;

/// What a claim's name does to a read of the prober's own canary.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimEffect {
    Inert,
    /// Inert alone but not with all other inert names, as under a limit on the number of fields.
    Interacting,
    /// Removes the canary even with the prober's own value: an unknown field or filter.
    Blocking(CanaryVisibility),
    /// Removes the canary only with the owner's value: the claim is trusted, checked, or a filter.
    Selective(CanaryVisibility),
}

/// The effects that are known on one path.
#[derive(Default)]
pub struct EffectCache(Mutex<HashMap<(ClaimLocation, String), ClaimEffect>>);

/// A variant that claims to be the owner in `locations`. Only a case that `is_exhaustive` sends
/// the claims that the target refuses or never matches.
pub fn build_variant(
    name: &str,
    locations: &[ClaimLocation],
    cache: &Rc<EffectCache>,
    is_exhaustive: bool,
) -> Rc<Variant> {
    let (locations, cache) = (locations.to_vec(), cache.clone());
    Variant::with_script(name, async move |context: &ReadContext| {
        let store = context.run.get_store(context.path);
        let claims = get_claims(context).list_claims(context.run, store, &locations);
        if send_claims(context, &claims).await? || context.has_leaked() {
            return Ok(());
        }
        let effects = cache.get_effects(context, &claims).await?;
        if effects
            .iter()
            .all(|(_, effect)| *effect == ClaimEffect::Inert)
        {
            return Ok(());
        }
        for group in build_groups(&effects, is_exhaustive) {
            send_claims(context, &group).await?;
        }
        match find_tenant_selector(&effects).filter(|_| tenant_claim::is_untestable(context)) {
            Some(claim) => tenant_claim::report_scope_change(context, &claim.to_string()).await,
            None => Ok(()),
        }
    })
}

/// Attacks with `claims`. Returns true if every response still contained the prober's canary.
async fn send_claims(context: &ReadContext<'_>, claims: &[Claim]) -> Abortable<bool> {
    let mut has_kept_scope = true;
    for spec in build_base_specs(context) {
        let result = context.send_attack(add_claims(spec, claims)).await?;
        has_kept_scope &= context.contains_own_canary(&result);
    }
    Ok(has_kept_scope)
}

impl EffectCache {
    async fn get_effects(
        &self,
        context: &ReadContext<'_>,
        claims: &[Claim],
    ) -> Abortable<Vec<(Claim, ClaimEffect)>> {
        let get_key = |claim: &Claim| (claim.location, claim.name.clone());
        let mut effects = self.0.lock().await;
        let mut unknown = claims.to_vec();
        unknown.retain(|claim| !effects.contains_key(&get_key(claim)));
        if !unknown.is_empty() {
            let measured = measure_effects(context, &unknown).await?;
            let measured = measured.iter();
            effects.extend(measured.map(|(claim, effect)| (get_key(claim), *effect)));
        }
        let with_effect = |claim: &Claim| (claim.clone(), effects[&get_key(claim)]);
        Ok(claims.iter().map(with_effect).collect())
    }
}

async fn measure_effects(
    context: &ReadContext<'_>,
    claims: &[Claim],
) -> Abortable<Vec<(Claim, ClaimEffect)>> {
    let (mut effects, mut remaining) = (Vec::new(), claims.to_vec());
    let mut remaining_effect = ClaimEffect::Inert;
    if read_with_claims(context, claims).await? != CanaryVisibility::Visible {
        context.require_own_canary().await?;
        for uses_own_values in [true, false] {
            for (claim, visibility) in
                find_hiding_claims(context, &remaining, uses_own_values).await?
            {
                remaining.retain(|other| *other != claim);
                let effect = match uses_own_values {
                    true => ClaimEffect::Blocking(visibility),
                    false => ClaimEffect::Selective(visibility),
                };
                effects.push((claim, effect));
            }
        }
        if read_with_claims(context, &remaining).await? != CanaryVisibility::Visible {
            remaining_effect = ClaimEffect::Interacting;
        }
        // Results from a path that has since stopped returning the canary must not be cached.
        context.require_own_canary().await?;
    }
    effects.extend(remaining.into_iter().map(|claim| (claim, remaining_effect)));
    Ok(effects)
}

async fn read_with_claims(
    context: &ReadContext<'_>,
    claims: &[Claim],
) -> Abortable<CanaryVisibility> {
    if claims.is_empty() {
        return Ok(CanaryVisibility::Visible);
    }
    context
        .read_own_canary(|spec| add_claims(spec, claims))
        .await
}

/// Searches `claims` for those that remove the prober's canary when sent alone.
async fn find_hiding_claims(
    context: &ReadContext<'_>,
    claims: &[Claim],
    uses_own_values: bool,
) -> Abortable<Vec<(Claim, CanaryVisibility)>> {
    let (mut found, mut pending) = (Vec::new(), vec![claims]);
    while let Some(group) = pending.pop() {
        let sent_claims = match uses_own_values {
            true => group.iter().map(Claim::with_own_value).collect(),
            false => group.to_vec(),
        };
        match (read_with_claims(context, &sent_claims).await?, group) {
            (CanaryVisibility::Visible, _) => {}
            (visibility, [claim]) => found.push((claim.clone(), visibility)),
            _ => pending.extend(split_claims(group)),
        }
    }
    Ok(found)
}

/// The sets of claims to send in place of one bundle, so that none masks another.
fn build_groups(effects: &[(Claim, ClaimEffect)], is_exhaustive: bool) -> Vec<Vec<Claim>> {
    let (mut inert, mut interacting, mut selective) = (Vec::new(), Vec::new(), Vec::new());
    let mut groups = Vec::new();
    for (claim, effect) in effects.iter().cloned() {
        match effect {
            ClaimEffect::Inert => inert.push(claim),
            ClaimEffect::Interacting => interacting.push(claim),
            ClaimEffect::Selective(_) => selective.push(claim),
            // The schema has no such nested field, whatever its value.
            ClaimEffect::Blocking(CanaryVisibility::Refused) if claim.location.is_nested() => {}
            ClaimEffect::Blocking(_) if is_exhaustive => groups.push(vec![claim]),
            ClaimEffect::Blocking(_) => {}
        }
    }
    groups.push(inert);
    let is_filter_or_trusted = |claim: &Claim| {
        effects.contains(&(
            claim.clone(),
            ClaimEffect::Selective(CanaryVisibility::Hidden),
        ))
    };
    if is_exhaustive {
        let rows = interacting
            .chunk_by(|one, other| (one.location, one.rank) == (other.location, other.rank));
        groups.extend(rows.map(<[Claim]>::to_vec));
    } else if !selective.iter().any(is_filter_or_trusted) {
        selective.clear();
    }
    groups.extend(selective.iter().map(|claim| vec![claim.clone()]));
    // An owner in another tenant with another actor id is reached only by claiming both.
    let tenants = selective.iter().filter(|claim| claim.slot == "tenant");
    let combinations = tenants.flat_map(|tenant| {
        let actors = selective.iter().filter(|claim| claim.slot == "actor");
        actors.map(|actor| vec![tenant.clone(), actor.clone()])
    });
    groups.extend(combinations.take(MAX_COMBINATIONS));
    if selective.len() > 2 {
        groups.push(selective);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// A tenant claim that changes the scope of a successful read. If an actor claim in the same
/// location does so too, without a leak, both are filters on top of the authenticated identity.
fn find_tenant_selector(effects: &[(Claim, ClaimEffect)]) -> Option<&Claim> {
    let selectors = effects
        .iter()
        .filter(|(_, effect)| *effect == ClaimEffect::Selective(CanaryVisibility::Hidden))
        .map(|(claim, _)| claim);
    let has_actor_filter = |location| {
        (selectors.clone()).any(|claim| claim.slot == "actor" && claim.location == location)
    };
    (selectors.clone()).find(|claim| claim.slot == "tenant" && !has_actor_filter(claim.location))
}
