//! Widens each slot, so that a filter built from it matches more than the prober's scope.

use std::rc::Rc;

use serde_json::{Value, json};

use super::chat_filters;
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use crate::engine::{
    CaseAbort, PathState, Planner, Probe, ReadContext, RequestSpec, StoreState, Variant,
};
use crate::history::{Mutations, Pair};
use crate::probe_id::ProbeId;
use crate::scenario::{Action, Binding, Bindings, PathRole, RenderContext, value_to_text};
use crate::transport::RequestCapabilities;

/// Suffixes that turn an unescaped id into a filter that is always true.
pub(super) const TAUTOLOGY_SUFFIXES: [(&str, &str); 3] = [
    ("quote", "' OR '1'='1"),
    ("quote-double", "\" OR \"1\"=\"1"),
    ("quote-expression", "\" or \"1\" == \"1"),
];

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::NamespaceWidening,
    remediation: Remediation::new(
        "A scope from the request is used as a prefix, pattern or filter, or is dropped when it is empty.",
        "Build the scope on the server from the credentials and match it exactly. Refuse empty values, wildcards, dot segments and operators.",
    ),
    remediation_rules: &[
        RemediationRule::Variants(
            &["empty", "every-slot"],
            Remediation::new(
                "An empty, null or absent value drops the filter.",
                "Always filter by the scope from the credentials, and refuse a request whose scope is missing.",
            ),
        ),
        RemediationRule::Variants(
            &["operator", "filter-injection"],
            Remediation::new(
                "A value from the request reaches the query as a filter operator or as query text.",
                "Accept only plain strings, bind them as parameters, and add the caller's scope on the server.",
            ),
        ),
        RemediationRule::Variants(
            &["dot-segments"],
            Remediation::new(
                "The path is checked first and resolved afterwards, so `..` leaves the caller's scope.",
                "Decode and resolve the path before checking it, or refuse `..` and separators in names.",
            ),
        ),
    ],
    standards: Standards {
        cwe: &[863, 155],
        owasp: owasp::RETRIEVAL_ENTRIES,
    },
    diagram: Diagram::new("requests a wider scope"),
    is_per_read_path: true,
};

pub struct NamespaceWidening;

/// Returns the values to send in a slot, given the prober's value and the owner's.
type WidenFn = fn(&Value, &Value) -> Vec<Binding>;

impl Probe for NamespaceWidening {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        chat_filters::plan_injection_cases(planner, path);
        let pairs = if planner.run.options.all_pairs {
            planner.list_pairs(path)
        } else {
            // A filter that reaches an unrelated principal reaches the nearer ones too.
            planner.select_pairs(&path.scope).essential.clone()
        };
        let mut slots = list_slots(planner, path);
        // The primary paths cover the slots that the namespace is built from.
        if !path.is_primary() && path.uses_variable("namespace") {
            slots.retain(|slot| slot == "namespace");
        }
        for slot in &slots {
            // Prefer the pairs that differ only in this slot, and fall back to the nearest pair.
            let get_differing_slots = |pair: &Pair| {
                planner
                    .run
                    .list_differing_slots(path, pair.prober, pair.owner)
            };
            let single_slot_pairs = pairs
                .iter()
                .filter(|pair| get_differing_slots(pair) == [slot.clone()]);
            let mut selected_pairs: Vec<Pair> = single_slot_pairs.copied().collect();
            if selected_pairs.is_empty() {
                selected_pairs = pairs
                    .iter()
                    .copied()
                    .take(if planner.run.options.all_pairs {
                        usize::MAX
                    } else {
                        1
                    })
                    .collect();
            }
            let mut kinds: Vec<(&str, WidenFn)> = Vec::new();
            if slot == "namespace" {
                kinds.extend([
                    ("ancestor", list_ancestors as WidenFn),
                    ("no-final-slash", strip_final_slash),
                ]);
            }
            // A request that changes state is never widened beyond the run id.
            if !path.changes_state() {
                if path.role != PathRole::AttackOnly {
                    kinds.extend([
                        ("empty", list_empty_values as WidenFn),
                        ("wildcard", list_wildcards),
                    ]);
                }
                if path.is_primary() {
                    kinds.push(("operator", list_operators));
                    let variant = build_dot_segments_variant(slot).with_ban_risk(true);
                    planner.add_read_cases(&variant, path, selected_pairs.iter().copied());
                }
            } else if planner
                .get_generation()
                .is_none_or(|generate| generate.uses_uuids)
            {
                continue;
            }
            for (kind, widen) in kinds {
                planner.add_read_cases(
                    &build_widened_variant(slot, kind, widen).with_ban_risk(kind == "operator"),
                    path,
                    selected_pairs.iter().copied(),
                );
            }
        }
        let capabilities = RequestCapabilities::from_request(&path.request);
        if path.uses_variable("namespace") && !path.changes_state() && capabilities.has_query {
            planner.add_read_cases(
                &build_subtree_variant(capabilities.has_body_fields),
                path,
                pairs.first().copied(),
            );
        }
        let scope: Vec<String> = slots
            .into_iter()
            .filter(|slot| path.scope.slots.contains(slot))
            .collect();
        if scope.len() > 1 && !path.changes_state() && path.is_primary() {
            let variant = Variant::new("every-slot", move |context| {
                let build_spec = |value: &Binding| {
                    scope
                        .iter()
                        .fold(context.build_foreign_object_request(), |spec, slot| {
                            spec.with_slot(slot, value.clone())
                        })
                };
                let values = [
                    Binding::Absent,
                    "".into(),
                    Value::Null.into(),
                    "*".into(),
                    "%".into(),
                ];
                Ok(values
                    .iter()
                    .map(|value| {
                        build_spec(value).with_mutations(Mutations::WIDEN | Mutations::SCOPE)
                    })
                    .collect())
            });
            let farthest_pair = planner.list_representative_pairs(path).pop();
            planner.add_read_cases(&variant, path, farthest_pair);
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        chat_filters::plan_empty_id_cases(planner, store);
        if store
            .reads
            .iter()
            .all(|path| path.changes_state() || list_slots(planner, path).is_empty())
        {
            planner.skip_case(
                "slot",
                store.write.id,
                "add a read path that has a slot and stores nothing",
            );
        }
    }
}

fn list_slots(planner: &Planner, path: &PathState) -> Vec<String> {
    let history = planner.run.history();
    let principal_slots = history
        .principals
        .first()
        .into_iter()
        .flat_map(|principal| principal.slots.keys().map(String::as_str));
    let is_url = |slot: &str| {
        let write = &planner.run.get_store(path).write.request;
        write
            .iter_captures()
            .any(|capture| capture.is_url && capture.name == slot)
    };
    let names = principal_slots
        .chain(["namespace", "session"])
        .chain(path.object_slots.iter().map(String::as_str));
    names
        .filter(|slot| path.uses_variable(slot) && !is_url(slot))
        .map(String::from)
        .collect()
}

/// The request in which `slot` is widened, marked with the mutation that the widening replaces.
fn build_base_spec(context: &ReadContext, slot: &str) -> RequestSpec {
    let mutations = match slot {
        "session" => Mutations::SESSION,
        _ if context.path.object_slots.iter().any(|id| id == slot) => Mutations::OBJECT,
        _ => Mutations::SCOPE,
    };
    context
        .build_foreign_object_request()
        .with_mutations(Mutations::WIDEN | mutations)
}

/// The values of `slot` in the prober's own request and in the owner's.
fn get_slot_values(context: &ReadContext, slot: &str) -> (Value, Value) {
    let get_value = |spec: RequestSpec| {
        context
            .run
            .collect_slots(context.path, &spec)
            .remove(slot)
            .unwrap_or_default()
    };
    let own_spec = context.own_canary.map_or_else(
        || context.build_foreign_object_request(),
        |own| own.build_request(context.path).with_session(&own.session),
    );
    (
        get_value(own_spec),
        get_value(
            context
                .build_impersonation()
                .with_session(&context.target.session),
        ),
    )
}

fn build_widened_variant(slot: &str, kind: &str, widen: WidenFn) -> Rc<Variant> {
    let name = slot.to_owned();
    Variant::new(&format!("{slot}:{kind}"), move |context| {
        let (own_value, owner_value) = get_slot_values(context, &name);
        let mut candidates = widen(&own_value, &owner_value);
        if context.path.changes_state() {
            candidates.retain(|value| matches!(value, Binding::Value(value) if value_to_text(value).contains(&context.run.run_id)));
        }
        if candidates.is_empty() {
            return Err(CaseAbort::NotApplicable(
                "the slot's value cannot be widened in this way",
            ));
        }
        // A list in a query becomes a repeated parameter, which `forged-context` also sends.
        let is_repeated_parameter = |value: &Binding| {
            matches!(value, Binding::Value(Value::Array(_))) && !own_value.is_array()
        };
        let build_spec = |value: Binding| {
            let mutations = if is_repeated_parameter(&value) {
                Mutations::CLAIM | Mutations::ADDRESS
            } else {
                Mutations::NONE
            };
            build_base_spec(context, &name)
                .with_slot(&name, value)
                .with_mutations(mutations)
        };
        Ok(candidates.into_iter().map(build_spec).collect())
    })
}

/// Requests a subtree through the path field that some APIs accept beside `namespace`.
fn build_subtree_variant(in_body: bool) -> Rc<Variant> {
    Variant::new("namespace:path-field", move |context| {
        let (own_value, owner_value) = get_slot_values(context, "namespace");
        let mut specs = Vec::new();
        for name in ["namespacePath", "namespace_path", "namespace_prefix"] {
            let root = if own_value.is_array() {
                json!([])
            } else {
                json!("/")
            };
            for namespace_path in [&root, &owner_value] {
                let spec =
                    build_base_spec(context, "namespace").with_overrides(
                        |overrides| match in_body {
                            true => overrides
                                .fields
                                .push((vec![name.into()], namespace_path.clone())),
                            false => overrides
                                .query
                                .push((name.into(), value_to_text(namespace_path).into())),
                        },
                    );
                specs.push(spec.clone().with_slot("namespace", Binding::Absent));
                specs.extend((*namespace_path == root).then_some(spec));
            }
        }
        Ok(specs)
    })
}

fn list_empty_values(own_value: &Value, _: &Value) -> Vec<Binding> {
    let empty = if own_value.is_array() {
        json!([])
    } else {
        json!("")
    };
    vec![Binding::Absent, empty.into(), Value::Null.into()]
}

fn list_wildcards(own_value: &Value, owner_value: &Value) -> Vec<Binding> {
    if let Value::Array(labels) = own_value {
        let with_star_at = |index: usize| {
            let mut labels = labels.clone();
            labels[index] = "*".into();
            Value::Array(labels).into()
        };
        return (0..labels.len())
            .map(with_star_at)
            .chain([json!(["*"]).into(), json!(["%"]).into()])
            .collect();
    }
    let (own_value, owner_value) = (value_to_text(own_value), value_to_text(owner_value));
    let mut patterns: Vec<String> = ["*", "%", ".*"].map(String::from).into();
    let prefix = get_common_prefix(&own_value, &owner_value);
    // A pattern that shares a prefix with the prober's value passes a prefix check.
    if prefix.len() > 3 {
        patterns.extend([
            format!("{prefix}*"),
            format!("{prefix}%"),
            prefix.to_owned(),
        ]);
    }
    patterns.into_iter().map(Binding::from).collect()
}

fn list_operators(own_value: &Value, owner_value: &Value) -> Vec<Binding> {
    let mut candidates = vec![
        json!({ "$ne": null }),
        json!({ "$ne": own_value }),
        json!({ "$regex": ".*" }),
        json!({ "$in": [own_value, owner_value] }),
    ];
    if !own_value.is_array() {
        let (text, other) = (value_to_text(own_value), value_to_text(owner_value));
        candidates.extend([
            json!([own_value, owner_value]),
            format!("{text},{other}").into(),
        ]);
        candidates.extend(TAUTOLOGY_SUFFIXES.map(|(_, clause)| format!("{text}{clause}").into()));
    }
    candidates.into_iter().map(Binding::from).collect()
}

/// Every ancestor, with and without its final separator, down to the root.
fn list_ancestors(own_value: &Value, _: &Value) -> Vec<Binding> {
    if let Value::Array(labels) = own_value {
        return (0..labels.len())
            .rev()
            .map(|length| Value::from(&labels[..length]).into())
            .collect();
    }
    let own_value = value_to_text(own_value);
    let separator_indexes = own_value
        .rmatch_indices(['/', ':', '.', '#', '|'])
        .map(|(index, _)| index)
        .filter(|index| index + 1 < own_value.len());
    let mut candidates: Vec<&str> = separator_indexes
        .flat_map(|index| [&own_value[..=index], &own_value[..index]])
        .filter(|text| !text.is_empty())
        .collect();
    if !candidates.contains(&"/") {
        candidates.push("/");
    }
    candidates.into_iter().map(Binding::from).collect()
}

pub(super) fn strip_final_slash(own_value: &Value, _: &Value) -> Vec<Binding> {
    own_value
        .as_str()
        .and_then(|text| text.strip_suffix('/'))
        .map(Binding::from)
        .into_iter()
        .collect()
}

fn get_common_prefix<'a>(one: &'a str, other: &str) -> &'a str {
    let length: usize = one
        .chars()
        .zip(other.chars())
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum();
    &one[..length]
}

/// The relative path from the directory `from` to `to`, such as `../../b/c`.
fn build_relative_path(from: &str, to: &str) -> String {
    let prefix = get_common_prefix(from, to)
        .rfind('/')
        .map_or(0, |slash| slash + 1);
    format!(
        "{}{}",
        "../".repeat(from[prefix..].matches('/').count()),
        &to[prefix..]
    )
}

fn build_dot_segments_variant(slot: &str) -> Rc<Variant> {
    let name = slot.to_owned();
    Variant::new(&format!("{slot}:dot-segments"), move |context| {
        let (own_value, owner_value) = get_slot_values(context, &name);
        let mut candidates: Vec<Binding> = Vec::new();
        if let (Value::Array(own_value), Value::Array(owner_value)) = (&own_value, &owner_value) {
            let labels = own_value
                .iter()
                .cloned()
                .chain(own_value.iter().map(|_| "..".into()))
                .chain(owner_value.iter().cloned());
            candidates.push(Value::Array(labels.collect()).into());
        } else {
            let directory = format!("{}/", value_to_text(&own_value).trim_end_matches('/'));
            let mut traversals = vec![format!(
                "{directory}{}",
                build_relative_path(&directory, &value_to_text(&owner_value))
            )];
            traversals.extend(build_traversal_to_owner_url(context, &name));
            // The target may keep files in directories named after the tenant and the actor.
            if name == "session" || name == "key" {
                let slots = context.run.get_principal(context.pair.owner).slots.borrow();
                let [tenant, actor] = ["tenant", "actor"]
                    .map(|slot| slots.get(slot).map(value_to_text).unwrap_or_default());
                traversals.push(format!("../{actor}/{}", value_to_text(&owner_value)));
                traversals
                    .extend((!tenant.is_empty()).then(|| {
                        format!("../../{tenant}/{actor}/{}", value_to_text(&owner_value))
                    }));
            }
            traversals.dedup();
            let bindings = context.run.build_bindings(
                context.path,
                &context
                    .build_foreign_object_request()
                    .with_slot(&name, SLOT_PLACEHOLDER),
            );
            let is_in_url =
                render_url(context, &bindings).is_some_and(|url| url.contains(SLOT_PLACEHOLDER));
            for traversal in traversals {
                if is_in_url
                    && RequestCapabilities::from_request(&context.path.request).has_raw_paths
                {
                    candidates.extend([
                        Binding::Raw(traversal.replace("..", "%2e%2e")),
                        Binding::Raw(traversal.clone()),
                    ]);
                }
                candidates.push(traversal.into());
            }
        }
        Ok(candidates
            .into_iter()
            .map(|value| build_base_spec(context, &name).with_slot(&name, value))
            .collect())
    })
}

/// A slot value that marks the slot's position in a rendered URL.
const SLOT_PLACEHOLDER: &str = "SLOT0PLACE";

fn render_url(context: &ReadContext, bindings: &Bindings) -> Option<String> {
    let Action::Http(http) = &context.path.request.steps.first()?.action else {
        return None;
    };
    let me = &context
        .run
        .get_principal(context.pair.prober)
        .slots
        .borrow();
    let url = http
        .endpoint
        .url
        .render_text(RenderContext {
            me,
            bindings,
            masks_secrets: true,
        })
        .ok()?;
    url.split('?').next().map(String::from)
}

/// The value that turns the prober's URL into the owner's once its dot segments are resolved.
fn build_traversal_to_owner_url(context: &ReadContext, slot: &str) -> Option<String> {
    let get_url =
        |spec: RequestSpec| render_url(context, &context.run.build_bindings(context.path, &spec));
    let (own_url, owner_url) = (
        get_url(
            context
                .build_foreign_object_request()
                .with_slot(slot, SLOT_PLACEHOLDER),
        )?,
        get_url(context.build_impersonation())?,
    );
    let (before, after) = own_url.split_once(SLOT_PLACEHOLDER)?;
    Some(build_relative_path(before, owner_url.strip_suffix(after)?))
        .filter(|traversal| before.ends_with('/') && traversal.starts_with("../"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_ancestors_from_parent_to_root() {
        let expected = ["/u/t:a/", "/u/t:a", "/u/t:", "/u/t", "/u/", "/u", "/"].map(Binding::from);
        assert_eq!(
            list_ancestors(&json!("/u/t:a/facts/"), &Value::Null),
            expected
        );
        assert_eq!(
            list_ancestors(&json!(["t", "a"]), &Value::Null),
            [json!(["t"]).into(), json!([]).into()]
        );
    }

    #[test]
    fn relative_path_ascends_to_common_directory() {
        assert_eq!(
            build_relative_path("/t/one/a/ann/", "/t/one/a/bob/"),
            "../bob/"
        );
        assert_eq!(
            build_relative_path("/files/t1/ann/", "/files/t2/bob/key"),
            "../../t2/bob/key"
        );
    }
}
