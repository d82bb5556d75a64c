//! Detects a trusted tenant claim when no two accounts share an actor id.
//!
//! Such a claim moves the prober to its own actor id in the owner's tenant, where no canary is
//! stored.

use std::collections::HashMap;

use crate::engine::{Abortable, CanaryVisibility, ReadContext, RequestSpec};

/// True if a claim of the owner's tenant alone reaches no canary, for this pair or any other.
pub fn is_untestable(context: &ReadContext) -> bool {
    let history = context.run.history();
    let (prober, owner) = (&history[context.pair.prober], &history[context.pair.owner]);
    let is_boundary = |slot: &str| {
        prober.differs_in(owner, slot) && context.path.scope.slots.iter().any(|name| name == slot)
    };
    let mut tenant_by_actor = HashMap::new();
    context.run.has_listed_accounts()
        && is_boundary("tenant")
        && is_boundary("actor")
        && history.principals.iter().all(|principal| {
            let tenant = principal.slots.get("tenant");
            let actor = principal.slots.get("actor");
            *tenant_by_actor.entry(actor).or_insert(tenant) == tenant
        })
}

/// Makes the case inconclusive, because `claim_name` alone hid the prober's canary.
pub async fn report_scope_change(context: &ReadContext<'_>, claim_name: &str) -> Abortable {
    if context.has_leaked() {
        return Ok(());
    }
    context.require_own_canary().await?;
    Err(context.record_unsendable_attack(&format!(
        "it needs a pair of accounts with one actor id in two tenants, so add such a pair to \
         `principals`. With another tenant in {claim_name}, the read succeeds without the \
         prober's own canary, so the target may take the tenant from there"
    )))
}

/// Checks a tenant that the scenario's own request carries. `claim_slot` sets one slot of a request
/// to the owner's value, and `has_actor` says whether the request carries an actor too.
pub async fn check_scope_change(
    context: &ReadContext<'_>,
    claim_name: &str,
    has_actor: bool,
    claim_slot: impl Fn(RequestSpec, &str) -> RequestSpec,
) -> Abortable {
    let hides_canary = async |slot: &str| {
        let visibility = context
            .read_own_canary(|spec| claim_slot(spec, slot))
            .await?;
        Abortable::Ok(visibility == CanaryVisibility::Hidden)
    };
    if context.has_leaked() || !is_untestable(context) || !hides_canary("tenant").await? {
        return Ok(());
    }
    // If the actor behaves alike, both are filters on top of the authenticated identity.
    if has_actor && hides_canary("actor").await? {
        return Ok(());
    }
    report_scope_change(context, claim_name).await
}
