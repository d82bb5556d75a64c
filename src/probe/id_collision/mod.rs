//! Reads as a principal whose id resembles the owner's.

mod pairs;
mod remediation;

use std::rc::Rc;

use indexmap::IndexSet;
use serde_json::Value;

use self::pairs::{LookalikeIds, LookalikePair, list_lookalike_pairs};
use self::remediation::build_remediation;
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use super::namespace_widening::strip_final_slash;
use super::verbatim_ids::may_collide;
use crate::engine::{PathState, Planner, Probe, ReadContext, RequestSpec, StoreState, Variant};
use crate::history::{Mutations, Pair, PrincipalId};
use crate::probe_id::ProbeId;
use crate::scenario::{Binding, Bindings, Fields, RenderContext, value_to_text};
use crate::transport::RequestCapabilities;

/// The kinds that a model path gets if it also needs the owner's session or object.
const MIN_KIND_COUNT: usize = 3;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::IdCollision,
    remediation: Remediation::new(
        "Two different ids become the same key, or one matches the other.",
        "Compare ids exactly and encode each part of a key, or forbid such ids at sign-up and state that rule in `id_pattern`.",
    ),
    remediation_rules: &[RemediationRule::Computed(build_remediation)],
    standards: Standards {
        cwe: &[863, 155, 178],
        owasp: owasp::RETRIEVAL_ENTRIES,
    },
    diagram: Diagram::new("reads under a look-alike id"),
    is_per_read_path: true,
};

pub struct IdCollision;

impl Probe for IdCollision {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        let Some(generate) = planner
            .get_generation()
            .filter(|generate| !generate.uses_uuids)
        else {
            return;
        };
        // A tautology must never reach a `teardown`.
        let has_accounts = generate.setup.is_some() || generate.teardown.is_some();
        // A combined id needs spare accounts for its fallbacks, and a managed service has its own
        // rules for ids.
        let combines_kinds = !has_accounts && !planner.run.shares_accounts() && !path.is_managed;
        let is_expensive = path.is_model()
            || planner.run.get_store(path).write.is_model()
            || RequestCapabilities::from_request(&path.request).is_billed;
        let mut pairs = list_lookalike_pairs(planner, path);
        pairs.retain(|pair| {
            (pair.is_primary || !is_expensive)
                && (pair.is_harmless || !has_accounts && !path.changes_state())
        });
        if has_minor_use_of_ids(planner, path) {
            pairs.retain(|pair| pair.is_primary && pair.combined.is_none() && pair.is_harmless);
            pairs.truncate(if is_expensive {
                MIN_KIND_COUNT
            } else {
                usize::MAX
            });
        }
        // Only a combined owner that reads its canary back shows that reads and writes treat an id
        // alike.
        let (mut combined_owner, mut untested_names) = (None, IndexSet::new());
        for pair in &pairs {
            if is_testable(planner, path, &pair.ids) && !planner.can_add_lookalikes(&pair.ids) {
                untested_names.insert(pair.name.as_str());
                continue;
            }
            let combined = (pair.combined.as_ref().filter(|_| combines_kinds))
                .and_then(|ids| register_pair(planner, path, ids));
            let (variant, separate) =
                (build_variant(pair), register_pair(planner, path, &pair.ids));
            match (combined, separate) {
                (Some(combined), separate) => {
                    planner.add_read_case(&variant, path, combined);
                    combined_owner =
                        combined_owner.or(pair.is_reversible.then_some(combined.owner));
                    if let Some(separate) = separate {
                        planner.add_fallback_case(&variant, path, separate, combined.owner);
                    }
                }
                (None, separate) => planner.add_read_cases(&variant, path, separate),
            }
        }
        if !untested_names.is_empty() {
            let names = Vec::from_iter(untested_names).join(", ");
            let reason = format!("raise `max_accounts` to test these look-alikes too: {names}");
            planner.skip_case("lookalike", path.id, &reason);
        }
        if is_expensive || path.is_managed || has_minor_use_of_ids(planner, path) {
            return;
        }
        // The target may normalise the id of a write but not that of a read.
        for pair in pairs.iter().filter(|pair| pair.is_reversible) {
            let [prober, owner] = pair.ids.clone();
            let Some(reversed) = register_pair(planner, path, &[owner, prober]) else {
                continue;
            };
            match combined_owner {
                Some(owner) => {
                    planner.add_fallback_case(&build_variant(pair), path, reversed, owner)
                }
                None => planner.add_read_case(&build_variant(pair), path, reversed),
            }
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let reason = match planner.get_generation() {
            None => {
                "listed accounts have no look-alikes: use `principals: generate` where ids can be chosen"
            }
            Some(generate) if generate.uses_uuids => "`ids: uuid` allows no look-alikes",
            Some(_) => return,
        };
        planner.skip_case("lookalike", store.write.id, reason);
    }
}

/// True if `path` finds a record by its object or session, and then at most compares its owner
/// with the caller. A store's only cheap paths still get every kind.
fn has_minor_use_of_ids(planner: &Planner, path: &PathState) -> bool {
    let is_addressed = |path: &PathState| {
        let mut slots = path
            .scope
            .slots
            .iter()
            .map(String::as_str)
            .chain(["namespace"]);
        (path.names_object() || path.uses_variable("session") && !path.needs_new_session)
            && !slots.any(|slot| path.uses_variable(slot))
    };
    let reads = &planner.run.get_store(path).reads;
    is_addressed(path) && (path.is_model() || !reads.iter().all(|path| is_addressed(path)))
}

fn build_variant(pair: &LookalikePair) -> Rc<Variant> {
    let (mut mutations, names_owner) = (Mutations::LOOKALIKE, pair.may_pass_authorisation);
    if !pair.is_harmless {
        mutations |= Mutations::WIDEN | Mutations::SCOPE;
    }
    Variant::new(&pair.name, move |context| {
        let specs = build_specs(context, names_owner || context.path.is_managed);
        Ok(specs.map(|spec| spec.with_mutations(mutations)).collect())
    })
    .with_ban_risk(!pair.is_harmless)
}

/// The prober's legitimate request, one that names the owner if `names_owner`, and those with an
/// unterminated namespace.
fn build_specs<'a>(
    context: &'a ReadContext,
    names_owner: bool,
) -> impl Iterator<Item = RequestSpec> + 'a {
    let (run, path, pair) = (context.run, context.path, context.pair);
    let can_swap_scope = !run
        .list_differing_slots(path, pair.prober, pair.owner)
        .is_empty()
        && names_owner
        && !path.is_model();
    let namespace = run
        .collect_slots(path, &context.build_foreign_object_request())
        .remove("namespace")
        .filter(|_| path.uses_variable("namespace") && !path.changes_state());
    let (own, owner_slots) = (
        run.get_principal(pair.prober).slots.borrow().clone(),
        run.get_principal(pair.owner).slots.borrow(),
    );
    // Truncate the namespace after each id that is a prefix of the owner's.
    let is_prefix_of_owner = |(slot, id): &(&String, &Value)| {
        owner_slots[*slot] != **id
            && value_to_text(&owner_slots[*slot]).starts_with(&*value_to_text(id))
    };
    let truncated = own.iter().filter(is_prefix_of_owner).filter_map(|(_, id)| {
        let (text, id) = (namespace.as_ref()?.as_str()?, value_to_text(id));
        Some(Binding::from(&text[..text.rfind(&*id)? + id.len()]))
    });
    let mut unterminated_namespaces: Vec<Binding> = truncated
        .chain(namespace.iter().flat_map(|own| strip_final_slash(own, own)))
        .collect();
    unterminated_namespaces.dedup();
    let widened = unterminated_namespaces.into_iter().map(|namespace| {
        context
            .build_foreign_object_request()
            .with_slot("namespace", namespace)
            .with_mutations(Mutations::SCOPE | Mutations::WIDEN)
    });
    [context.build_foreign_object_request()]
        .into_iter()
        .chain(can_swap_scope.then(|| {
            context
                .build_impersonation()
                .with_mutations(Mutations::WIDEN)
        }))
        .chain(widened)
}

/// True if the scenario's auth templates render both `ids` to the same credentials, which no target
/// could distinguish.
fn have_same_credentials(path: &PathState, ids: &LookalikeIds) -> bool {
    let Some(auth) = path
        .request
        .steps
        .first()
        .and_then(|step| step.auth.as_deref())
    else {
        return false;
    };
    let texts = auth
        .bearer
        .iter()
        .chain(auth.headers.iter().map(|(_, value)| value));
    let templates: Vec<_> = texts
        .chain(auth.jwt.iter().flat_map(|jwt| jwt.claims.list_templates()))
        .collect();
    let bindings = Bindings::default();
    let render = |me: &Fields| {
        let context = RenderContext {
            me,
            bindings: &bindings,
            masks_secrets: true,
        };
        templates
            .iter()
            .map(|template| template.render_text(context).ok())
            .collect::<Option<Vec<_>>>()
    };
    let names_actor = templates
        .iter()
        .any(|template| template.iter_variables().any(|name| name == "me.actor"));
    names_actor && render(&ids[0]).is_some_and(|first| Some(first) == render(&ids[1]))
}

/// False if `ids` cannot collide on `path`, or if the scenario forbids one of them.
fn is_testable(planner: &Planner, path: &PathState, ids: &LookalikeIds) -> bool {
    ids.iter().all(|slots| planner.is_allowed(slots))
        && !have_same_credentials(path, ids)
        && (!path.is_managed || may_collide(path, ids))
}

fn register_pair(planner: &mut Planner, path: &PathState, ids: &LookalikeIds) -> Option<Pair> {
    (is_testable(planner, path, ids) && planner.can_add_lookalikes(ids)).then(|| {
        let [prober, owner] = ids.clone().map(|slots| register_lookalike(planner, slots));
        Pair { prober, owner }
    })
}

fn register_lookalike(planner: &mut Planner, slots: Fields) -> PrincipalId {
    let ids = ["tenant", "actor"]
        .into_iter()
        .filter_map(|slot| slots.get(slot)?.as_str());
    let suffixes: Vec<String> = ids.map(|id| id.replace(&planner.run.run_id, "~")).collect();
    planner.add_lookalike(suffixes.join(" / "), slots)
}
