//! A principal during a run, and the ids that a run generates.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::canary::TenantDigest;
use crate::history::Identity;
use crate::scenario::{Fields, Principal, PrincipalGeneration, Reads, value_to_text};
use crate::transport::{PrincipalClient, TransportContext};

/// A principal during a run.
pub struct PrincipalState {
    pub label: String,
    /// A login or `setup` may still change `tenant` and `actor`.
    pub slots: RefCell<Fields>,
    pub client: Arc<PrincipalClient>,
    pub is_lookalike: bool,
    pub is_disposable: bool,
}

impl PrincipalState {
    pub(super) fn new(
        transport: &Arc<TransportContext>,
        principal: Principal,
        is_lookalike: bool,
    ) -> (Self, Identity) {
        let texts = principal
            .slots
            .iter()
            .map(|(name, value)| (name.clone(), value_to_text(value).into_owned()));
        let mut slots: BTreeMap<_, _> = texts.collect();
        // Until a login returns its id, the label keeps an actor distinct from all others.
        slots
            .entry("actor".into())
            .or_insert_with(|| principal.label.clone());
        let identity = Identity {
            label: principal.label.as_str().into(),
            tenant_digest: compute_tenant_digest(&principal.slots),
            slots,
            reads: principal.reads,
            is_lookalike,
        };
        let principal_state = Self {
            client: PrincipalClient::new(transport.clone(), &principal),
            label: principal.label,
            slots: RefCell::new(principal.slots),
            is_lookalike,
            is_disposable: principal.is_disposable,
        };
        (principal_state, identity)
    }
}

pub(super) fn compute_tenant_digest(slots: &Fields) -> TenantDigest {
    TenantDigest::from_tenant(&slots.get("tenant").map(value_to_text).unwrap_or_default())
}

/// Lower-case letters and digits with a leading letter, which nearly every system accepts in an id.
pub(super) fn generate_run_id() -> String {
    let mut rng = rand::rng();
    let random = (0..8).filter_map(|_| b"abcdefghijkmnpqrstuvwxyz23456789".choose(&mut rng));
    "sl".chars()
        .chain(random.map(|character| char::from(*character)))
        .collect()
}

pub(super) fn create_disposable_principal(label: String, slots: Fields) -> Principal {
    Principal {
        label,
        slots,
        secrets: Fields::new(),
        is_disposable: true,
        allows_existing_data: true,
        reads: Reads::Own,
    }
}

/// Generates an id in the format that the scenario asks for.
pub(super) fn generate_id(generate: &PrincipalGeneration, run_id: &str, suffix: &str) -> Value {
    if generate.uses_uuids {
        uuid::Uuid::new_v4().to_string()
    } else {
        format!("{run_id}{suffix}")
    }
    .into()
}

pub(super) fn generate_principals(generate: &PrincipalGeneration, run_id: &str) -> Vec<Principal> {
    // Equal widths, so that no id is a prefix of another.
    let generate_named_ids = |character: char, count: usize| -> Vec<(String, Value)> {
        let width = count.to_string().len();
        let name = |number| format!("{character}{number:0width$}");
        (1..=count)
            .map(name)
            .map(|name| (name.clone(), generate_id(generate, run_id, &name)))
            .collect()
    };
    let tenants: Vec<_> = match generate.tenant_count {
        Some(count) => generate_named_ids('t', count)
            .into_iter()
            .map(Some)
            .collect(),
        None => vec![None],
    };
    let actors = generate_named_ids('a', generate.actor_count);
    let mut principals = Vec::new();
    for tenant in &tenants {
        for (number, (actor_name, actor)) in actors.iter().enumerate() {
            let mut slots = Fields::new();
            let mut label = actor_name.clone();
            if let Some((tenant_name, tenant)) = tenant {
                slots.insert("tenant".into(), tenant.clone());
                label = format!("{tenant_name}/{label}");
            }
            slots.insert("actor".into(), actor.clone());
            // The same values repeat in every tenant, as the actor ids do.
            for (name, values) in &generate.vars {
                slots.insert(name.clone(), values[number % values.len()].clone());
            }
            principals.push(create_disposable_principal(label, slots));
        }
    }
    principals
}

/// In the history, marks the digest that replaces an id from the target.
pub(super) const DIGEST_PREFIX: &str = "digest:";

/// The form in which the history holds an id that the target assigned to a test user. Anything but
/// a short word may be other text of the response, so it becomes a digest.
pub(super) fn format_assigned_id(id: &Value) -> String {
    const MAX_ID_LENGTH: usize = 80;
    let text = value_to_text(id);
    let is_id_character = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:@|+".contains(&byte);
    if text.len() <= MAX_ID_LENGTH && text.bytes().all(is_id_character) {
        return text.into_owned();
    }
    let [first, second] = [&text, &*format!("{text} ")].map(TenantDigest::from_tenant);
    format!("{DIGEST_PREFIX}{first}{second}")
}

pub(super) fn find_forbidden_id(generate: &PrincipalGeneration, slots: &Fields) -> Option<String> {
    let pattern = generate.id_pattern.as_ref()?;
    let ids = ["tenant", "actor"]
        .into_iter()
        .filter_map(|slot| slots.get(slot));
    ids.map(value_to_text)
        .find(|id| !pattern.is_match(id))
        .map(String::from)
}
