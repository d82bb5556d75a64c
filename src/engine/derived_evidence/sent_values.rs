//! Records who has sent each id and label, since an echo of one is no evidence of a leak.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use serde_json::Value;

use crate::canary::TenantDigest;
use crate::content::{Digest, DigestKey};
use crate::history::{History, PrincipalId};
use crate::scenario::{Binding, Bindings};
use crate::transport::RequestOverrides;

#[derive(Default)]
pub struct SentValues {
    key: DigestKey,
    /// The sender of a value within one tenant, or `None` if there were several.
    senders: RefCell<HashMap<(Digest, TenantDigest), Option<PrincipalId>>>,
}

impl SentValues {
    pub fn add_value(&self, history: &History, sender: PrincipalId, value: impl Hash) {
        let key = (self.key.digest(value), history[sender].tenant_digest);
        let mut senders = self.senders.borrow_mut();
        let known = senders.entry(key).or_insert(Some(sender));
        known.take_if(|known| *known != sender);
    }

    /// True if a principal other than `owner` has sent `value` from the tenant of `reader`. An
    /// audit log or a stored note may then return it to `reader`.
    pub fn may_be_echoed(
        &self,
        history: &History,
        reader: PrincipalId,
        owner: PrincipalId,
        value: impl Hash,
    ) -> bool {
        let key = (self.key.digest(value), history[reader].tenant_digest);
        (self.senders.borrow().get(&key)).is_some_and(|sender| *sender != Some(owner))
    }
}

/// The strings of a request that a probe or an earlier response chose. The `marker` of a write is
/// excluded: it is what the request stores.
pub fn list_sent_texts<'a>(
    bindings: &'a Bindings,
    overrides: &'a RequestOverrides,
) -> Vec<&'a str> {
    let mut texts = Vec::new();
    let duplicates = overrides.duplicate_fields.iter();
    let duplicates = duplicates.flat_map(|duplicate| duplicate.bindings.iter());
    for (name, binding) in bindings.iter().chain(duplicates) {
        match binding {
            _ if matches!(name, "marker" | "request_id") => {}
            Binding::Value(value) => collect_strings(value, &mut texts),
            Binding::Raw(text) => texts.push(text),
            Binding::Absent => {}
        }
    }
    let fields = overrides.fields.iter().chain(&overrides.replaced_fields);
    for value in (fields.map(|(_, value)| value)).chain(overrides.pinned_captures.values()) {
        collect_strings(value, &mut texts);
    }
    let parameters = overrides.headers.iter().chain(&overrides.query);
    texts.extend(parameters.map(|(_, value)| value.as_str()));
    texts.extend(overrides.resume_after.as_deref());
    texts
}

fn collect_strings<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, texts)),
        Value::Object(fields) => fields
            .values()
            .for_each(|item| collect_strings(item, texts)),
        _ => {}
    }
}
