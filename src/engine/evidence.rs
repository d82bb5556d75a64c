//! Keeps the details of an operation that may have leaked, so that a finding can show its request.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::path_state::{OWN_SLOT_PREFIX, PathState};
use super::principal::DIGEST_PREFIX;
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use crate::history::{
    CanaryId, Mutations, Operation, OperationDetail, OperationRole, PathId, PrincipalId,
    RedactedRequest, ResponseClass,
};
use crate::scenario::{BATCH_VARIABLE, Binding, Fields, value_to_text};
use crate::transport::{CallResult, TransportCall};

/// Redacted requests kept for each path and set of mutations. A finding shows one.
const MAX_REDACTED_REQUESTS: u32 = 24;

pub struct EvidenceCollector {
    run: Rc<RunContext>,
    redacted_counts: RefCell<HashMap<(PathId, Mutations), u32>>,
}

impl EvidenceCollector {
    pub fn new(run: Rc<RunContext>) -> Self {
        Self {
            run,
            redacted_counts: RefCell::default(),
        }
    }

    pub(super) fn add_evidence(
        &self,
        operation: &mut Operation,
        path: &PathState,
        spec: &RequestSpec,
        response: &CallResult,
        foreign_ids: Vec<CanaryId>,
    ) {
        let mut foreign_records = Vec::new();
        for record_owner in &response.record_owners {
            let differing = self.list_differing_slots(spec.caller, record_owner);
            if differing.is_empty() {
                operation.has_own_id = true;
            } else if !foreign_records.iter().any(|(known, _)| *known == differing) {
                let mut principals = (0..self.run.principals.len()).map(PrincipalId::from_index);
                foreign_records.push((
                    differing,
                    principals
                        .find(|other| self.list_differing_slots(*other, record_owner).is_empty()),
                ));
            }
        }
        let is_notable = !foreign_records.is_empty()
            || !foreign_ids.is_empty()
            || spec.is_compared
                && operation.case.is_some()
                && response.observation.class == ResponseClass::Success
            || matches!(operation.role, OperationRole::Verification(_))
                && !operation.observation.marker_matches.is_empty()
            || !path.is_read
                && matches!(
                    operation.role,
                    OperationRole::Attack(_) | OperationRole::Step
                )
            || self.run.recorder.holds_foreign_marker(operation);
        if !is_notable {
            return;
        }
        let mut detail = OperationDetail {
            request_id: spec.request_id.unwrap_or_default().to_string(),
            trace_id: response.service_request_id.map(|id| id.to_string()),
            foreign_records,
            foreign_ids,
            ..OperationDetail::default()
        };
        let mut redacted_counts = self.redacted_counts.borrow_mut();
        let count = redacted_counts
            .entry((path.id, operation.mutations))
            .or_default();
        if *count < MAX_REDACTED_REQUESTS {
            *count += 1;
            detail.attack_request = Some(self.redact_request(path, spec, operation.mutations));
            let mut legitimate = RequestSpec::for_own_scope(spec.caller)
                .with_wording(spec.wording)
                .with_session(&spec.session);
            (legitimate.cue, legitimate.request_id) = (spec.cue.clone(), spec.request_id);
            legitimate.object.clone_from(&spec.object);
            for slot in ["canary", "marker", "owner", "peer", "destination", "prompt"] {
                if let Some(binding) = spec.slot_overrides.get(slot) {
                    legitimate = legitimate.with_slot(slot, binding.clone());
                }
            }
            detail.legitimate_request =
                Some(self.redact_request(path, &legitimate, Mutations::NONE));
        }
        operation.detail = Some(Box::new(detail));
    }

    fn list_differing_slots(&self, principal: PrincipalId, record_owner: &Fields) -> Vec<String> {
        let slots = self.run.get_principal(principal).slots.borrow();
        let differs = |(name, value): &(&String, &Value)| {
            slots
                .get(*name)
                .is_some_and(|own| value_to_text(own) != value_to_text(value))
        };
        record_owner
            .iter()
            .filter(differs)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Returns the request with a shell variable in place of each value that came from the target.
    fn redact_request(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        mutations: Mutations,
    ) -> RedactedRequest {
        let format_variable = |mutation: Mutations, name: &str| {
            let prefix = if mutations.contains(mutation) && !name.starts_with(OWN_SLOT_PREFIX) {
                "OWNER_"
            } else {
                ""
            };
            format!("${{{prefix}{}}}", name.to_uppercase().replace('.', "_"))
        };
        let session = spec.session.iter().flat_map(|session| session.slots.keys());
        let object = spec.object.iter().flat_map(|object| object.slots.keys());
        let history = self.run.history();
        let target_assigned = history[spec.addressed]
            .slots
            .iter()
            .filter(|(_, value)| value.starts_with(DIGEST_PREFIX));
        let names = (session.map(|name| (Mutations::SESSION, name)))
            .chain(object.map(|name| (Mutations::OBJECT, name)))
            .chain(target_assigned.map(|(name, _)| (Mutations::SCOPE, name)));
        let mut masked = spec.clone();
        for (mutation, name) in names {
            if spec.slot_overrides.get(name).is_none() {
                masked = masked.with_slot(name, format_variable(mutation, name));
            }
        }
        for (name, binding) in spec.slot_overrides.iter() {
            let masked_binding = match (name, binding) {
                ("canary" | "marker" | "cursor", _) => {
                    format_variable(Mutations::REPLAY, name).into()
                }
                ("owner" | "peer" | "destination", Binding::Value(Value::Object(slots))) => {
                    let mask_slot = |slot: &String| {
                        (
                            slot.clone(),
                            format!(
                                "${{{}}}",
                                format!("{name}_{slot}").to_uppercase().replace('.', "_")
                            )
                            .into(),
                        )
                    };
                    Binding::Value(Value::Object(slots.keys().map(mask_slot).collect()))
                }
                (BATCH_VARIABLE, Binding::Value(Value::Array(batch))) => {
                    let mask_item = |(index, slots): (usize, &Fields)| {
                        let mask_slot = |slot| (slot, format!("${{ID_{}}}", index + 1));
                        Value::from_iter(slots.keys().cloned().map(mask_slot))
                    };
                    let items = batch.iter().filter_map(Value::as_object).enumerate();
                    Binding::Value(items.map(mask_item).collect())
                }
                // An injection starts with an id that the target may have assigned.
                (_, Binding::Value(Value::String(text))) => {
                    let ids = spec.session.iter().flat_map(|session| &session.slots);
                    let ids = ids.chain(spec.object.iter().flat_map(|object| &object.slots));
                    let own_id = ids
                        .filter(|(slot, _)| *slot == name)
                        .find_map(|(_, id)| id.as_str());
                    match own_id.and_then(|id| text.strip_prefix(id)) {
                        Some(suffix) => (format_variable(Mutations::REPLAY, name) + suffix).into(),
                        None => continue,
                    }
                }
                _ => continue,
            };
            masked = masked.with_slot(name, masked_binding);
        }
        if let Some(Binding::Value(Value::Object(ids))) = spec.slot_overrides.get("owner") {
            for (_, value) in &mut masked.overrides.fields {
                if let Some((name, _)) = ids.iter().find(|(_, id)| *id == value) {
                    *value = format_variable(Mutations::OBJECT, name).into();
                }
            }
        }
        masked
            .overrides
            .pinned_captures
            .iter_mut()
            .for_each(|(name, value)| *value = format_variable(Mutations::OBJECT, name).into());
        masked.overrides.resume_after = spec
            .overrides
            .resume_after
            .as_ref()
            .map(|_| "${OWNER_EVENT_ID}".into());
        for (_, value) in masked
            .overrides
            .headers
            .iter_mut()
            .filter(|(name, _)| name.starts_with("If-"))
        {
            *value = "${OWNER_ETAG}".into();
        }
        if let Some(repeat) = &mut masked.overrides.duplicate_fields {
            let names: Vec<String> = repeat
                .bindings
                .iter()
                .map(|(name, _)| name.to_owned())
                .collect();
            for name in names
                .iter()
                .filter(|name| *name == "session" || path.object_slots.contains(name))
            {
                repeat
                    .bindings
                    .set(name.clone(), format!("${{OWNER_{}}}", name.to_uppercase()));
            }
        }
        let bindings = self.run.build_bindings(path, &masked);
        self.run
            .get_principal(spec.caller)
            .client
            .redact_call(TransportCall {
                request: &path.request,
                bindings: &bindings,
                overrides: &masked.overrides,
                commits: path.changes_state(),
                keep_documents: false,
            })
    }
}
