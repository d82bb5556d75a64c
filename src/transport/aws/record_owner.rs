//! Finds the owner of a record or actor id from the service's response.

use serde_json::Value;

use crate::scenario::{
    Bindings, Fields, MemoryLayout, Principals, RenderContext, RenderedPart, Scenario, Template,
    value_to_text,
};

/// The service's limit. It also bounds the matcher's backtracking.
const MAX_NAMESPACE_LENGTH: usize = 1024;

/// A namespace or actor id template, rendered for one caller.
#[derive(Clone)]
struct OwnerPattern(Vec<PatternPart>);

#[derive(Clone)]
enum PatternPart {
    Text(String),
    /// One of a principal's slots, with the caller's value.
    Slot {
        name: String,
        caller_value: String,
    },
    /// A session, or any other variable that does not identify the owner.
    Other,
}

impl OwnerPattern {
    fn new(template: &Template, me: &Fields) -> Option<Self> {
        let mut names = Vec::new();
        template.to_pattern(|variables| {
            let bare = variables.iter().map(|name| name.trim_start_matches("me."));
            names.push(
                bare.into_iter()
                    .find(|name| me.contains_key(*name))
                    .map(str::to_owned),
            );
            String::new()
        });
        let mut bindings = Bindings::default();
        for variable in template.iter_variables().filter(|name| !name.contains('.')) {
            let value = me.get(variable).cloned().unwrap_or_else(|| "any".into());
            bindings.set(variable.to_owned(), value);
        }
        let context = RenderContext {
            me,
            bindings: &bindings,
            masks_secrets: false,
        };
        let mut names = names.into_iter();
        let parts = template.render_parts(context).map(|piece| {
            Some(match piece.ok()? {
                RenderedPart::Literal(text) => PatternPart::Text(text.into_owned()),
                RenderedPart::Absent => return None,
                RenderedPart::Value(value) | RenderedPart::Raw(value) => match names.next()? {
                    Some(name) => {
                        let caller_value = value_to_text(&value).into_owned();
                        PatternPart::Slot { name, caller_value }
                    }
                    None => PatternPart::Other,
                },
            })
        });
        parts.collect::<Option<_>>().map(Self)
    }

    /// Adds one slash at each end, as the service does to a namespace.
    fn from_namespace(template: &Template, me: &Fields) -> Option<Self> {
        let slash = || Template::from_literal("/");
        let delimited = slash().with_suffix(template.clone()).with_suffix(slash());
        Some(Self::new(&delimited, me)?.with_single_slashes())
    }

    fn with_single_slashes(self) -> Self {
        let mut parts = Vec::new();
        for part in self.0 {
            match (parts.last_mut(), part) {
                (Some(PatternPart::Text(text)), PatternPart::Text(next_text)) => {
                    *text = collapse_slashes(&format!("{text}{next_text}"));
                }
                (_, part) => parts.push(part),
            }
        }
        Self(parts)
    }

    /// Replaces each slot with the caller's value.
    fn with_caller_values(self) -> Self {
        let substitute = |part| match part {
            PatternPart::Slot {
                caller_value: own, ..
            } => PatternPart::Text(own),
            other => other,
        };
        Self(self.0.into_iter().map(substitute).collect())
    }

    /// Truncates the pattern after the segment that contains the last slot.
    fn into_owner_prefix(mut self) -> Option<Self> {
        let last = (self.0.iter()).rposition(|part| matches!(part, PatternPart::Slot { .. }))?;
        let (end, text) =
            (self.0.iter_mut().enumerate().skip(last)).find_map(|(index, part)| match part {
                PatternPart::Text(text) if text.contains('/') => Some((index, text)),
                _ => None,
            })?;
        text.truncate(text.find('/')? + 1);
        self.0.truncate(end + 1);
        Some(self)
    }

    /// Parses the slots from `text`. Unless `is_exact`, `text` may continue past the pattern, as a
    /// namespace may.
    fn parse_slots(&self, text: &str, me: &Fields, is_exact: bool) -> Option<Fields> {
        let mut slots = Fields::new();
        match_parts(&self.0, text, me, is_exact, &mut slots).then_some(slots)
    }
}

fn match_parts(
    parts: &[PatternPart],
    text: &str,
    me: &Fields,
    is_exact: bool,
    slots: &mut Fields,
) -> bool {
    let Some((part, rest)) = parts.split_first() else {
        return !is_exact || text.is_empty();
    };
    let mut matches_rest = |tail: &str| match_parts(rest, tail, me, is_exact, slots);
    let mut ends = (1..=text.len()).filter(|&end| text.is_char_boundary(end));
    let (name, value) = match part {
        PatternPart::Text(literal) => {
            return text
                .strip_prefix(literal.as_str())
                .is_some_and(matches_rest);
        }
        PatternPart::Other => return ends.any(|end| matches_rest(&text[end..])),
        // An id may contain the separators, so the caller's own value is tried first.
        PatternPart::Slot {
            name,
            caller_value: own,
        } if text
            .strip_prefix(own.as_str())
            .is_some_and(&mut matches_rest) =>
        {
            (name, me[name].clone())
        }
        PatternPart::Slot { name, .. } => match ends.find(|&end| matches_rest(&text[end..])) {
            Some(end) => (name, text[..end].into()),
            None => return false,
        },
    };
    slots.insert(name.clone(), value);
    true
}

fn collapse_slashes(text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    characters.dedup_by(|a, b| *a == '/' && *b == '/');
    characters.into_iter().collect()
}

/// The fields of `me` that are slots, and so are not secret.
pub(super) fn select_slots(scenario: &Scenario, me: &Fields) -> Fields {
    let is_slot = |name: &str| {
        matches!(name, "tenant" | "actor")
            || match &scenario.principals {
                Principals::Generated(generate) => generate.vars.contains_key(name),
                Principals::Listed(listed) => listed
                    .first()
                    .is_some_and(|first| first.slots.contains_key(name)),
            }
    };
    let slots = me.iter().filter(|(name, _)| is_slot(name));
    slots
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The prefix of `namespace` that belongs to the caller, if it has one and it is a fixed path.
pub(super) fn get_caller_prefix(namespace: &Template, me: &Fields) -> Option<String> {
    let root = OwnerPattern::from_namespace(namespace, me)?.into_owner_prefix()?;
    match root.with_caller_values().with_single_slashes().0.as_slice() {
        [PatternPart::Text(text)] => Some(text.clone()),
        _ => None,
    }
}

/// The distinct owners of `items`. `me` holds only the caller's slots. An item that belongs to the
/// caller in any of `other_layouts` is not reported as another principal's.
pub(super) fn find_owners(
    items: &[Value],
    layout: &MemoryLayout,
    other_layouts: &[&MemoryLayout],
    me: &Fields,
) -> Vec<Fields> {
    let mut namespaces: Vec<&str> = (items.iter())
        .filter_map(|item| item["namespaces"].as_array())
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    let mut actors: Vec<&str> = (items.iter())
        .filter_map(|item| item["actorId"].as_str())
        .collect();
    for names in [&mut namespaces, &mut actors] {
        names.retain(|name| name.len() <= MAX_NAMESPACE_LENGTH);
        names.sort_unstable();
        names.dedup();
    }
    let owners = (namespaces.into_iter())
        .filter_map(|namespace| find_namespace_owner(namespace, layout, other_layouts, me))
        .chain(
            (actors.into_iter()).filter_map(|id| find_actor_owner(id, layout, other_layouts, me)),
        );
    let mut distinct_owners = Vec::new();
    for owner in owners {
        if !owner.is_empty() && !distinct_owners.contains(&owner) {
            distinct_owners.push(owner);
        }
    }
    distinct_owners
}

fn find_namespace_owner(
    namespace: &str,
    layout: &MemoryLayout,
    other_layouts: &[&MemoryLayout],
    me: &Fields,
) -> Option<Fields> {
    let namespace = collapse_slashes(&format!("/{namespace}/"));
    let is_own = |pattern: OwnerPattern| {
        let caller_pattern = pattern.with_caller_values().with_single_slashes();
        caller_pattern.parse_slots(&namespace, me, false).is_some()
    };
    let pattern = OwnerPattern::from_namespace(layout.namespace.as_ref()?, me)?;
    if is_own(pattern.clone().into_owner_prefix()?) {
        return Some(me.clone());
    }
    let mut other_patterns = (other_layouts.iter())
        .flat_map(|other| other.namespace.iter().chain(&other.shared_namespaces))
        .chain(&layout.shared_namespaces)
        .filter_map(|template| OwnerPattern::from_namespace(template, me));
    if other_patterns.any(is_own) {
        return None;
    }
    pattern.parse_slots(&namespace, me, false)
}

fn find_actor_owner(
    id: &str,
    layout: &MemoryLayout,
    other_layouts: &[&MemoryLayout],
    me: &Fields,
) -> Option<Fields> {
    let create_pattern = |layout: &MemoryLayout| OwnerPattern::new(&layout.actor_id, me);
    let is_own = |pattern: OwnerPattern| {
        pattern
            .with_caller_values()
            .parse_slots(id, me, true)
            .is_some()
    };
    let pattern = create_pattern(layout)?;
    if is_own(pattern.clone()) {
        return Some(me.clone());
    }
    if (other_layouts
        .iter()
        .filter_map(|other| create_pattern(other)))
    .any(is_own)
    {
        return None;
    }
    pattern.parse_slots(id, me, true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_layout(namespace: &str, shared: &[&str]) -> MemoryLayout {
        let parse = |text: &str| Template::parse(text).unwrap();
        MemoryLayout {
            memory_id: Template::from_literal("memory"),
            actor_id: parse("{{ tenant }}:{{ actor }}"),
            namespace: Some(parse(namespace)),
            namespace_variables: Vec::new(),
            shared_namespaces: shared.iter().copied().map(parse).collect(),
        }
    }

    fn create_slots(tenant: &str, actor: &str) -> Fields {
        Fields::from_iter([
            ("tenant".into(), tenant.into()),
            ("actor".into(), actor.into()),
        ])
    }

    fn find_namespace_owners(namespace: &str, layout: &MemoryLayout, me: &Fields) -> Vec<Fields> {
        find_owners(&[json!({ "namespaces": [namespace] })], layout, &[], me)
    }

    const FACTS: &str = "/actor/{{ tenant }}:{{ actor }}/facts/";

    #[test]
    fn attributes_own_namespaces_to_caller() {
        for (template, tenant, actor, namespace) in [
            (FACTS, "t", "ann", "/actor/t:ann/facts/"),
            (FACTS, "t", "ann", "actor/t:ann/facts"),
            (FACTS, "t", "ann", "/actor/t:ann/archive/facts/"),
            (FACTS, "t:a", "nn", "/actor/t:a:nn/facts/"),
            (FACTS, "t", "ann/", "/actor/t:ann/facts/"),
            (FACTS, "t", "ann/x", "/actor/t:ann/x/facts/old/"),
            ("u/{{ actor }}", "t", "ann", "/u/ann/x/"),
            ("/u/{{ actor | upper }}/", "t", "ann", "/u/ANN/"),
            ("/s/{{ session }}/{{ actor }}/", "t", "ann", "/s/s1/ann/"),
        ] {
            let me = create_slots(tenant, actor);
            let found = find_namespace_owners(namespace, &create_layout(template, &[]), &me);
            assert_eq!(found, [me], "{namespace}");
        }
    }

    #[test]
    fn parses_slots_from_foreign_namespace() {
        for (namespace, tenant, actor) in [
            ("/actor/t:anna/facts/", "t", "anna"),
            ("/actor/t2:ann/facts/", "t2", "ann"),
            ("actor/u:bob/x/facts/old", "u", "bob/x"),
        ] {
            let found = find_namespace_owners(
                namespace,
                &create_layout(FACTS, &[]),
                &create_slots("t", "ann"),
            );
            assert_eq!(found, [create_slots(tenant, actor)], "{namespace}");
        }
    }

    #[test]
    fn finds_no_owner_for_shared_or_unknown_namespace() {
        let me = create_slots("t", "ann");
        let facts = create_layout(FACTS, &["/actor/{{ tenant }}:team/"]);
        assert!(find_namespace_owners("/actor/t:team/facts/", &facts, &me).is_empty());
        assert!(find_namespace_owners("/policies/", &facts, &me).is_empty());
        assert_eq!(
            find_namespace_owners("/actor/u:team/facts/", &facts, &me),
            [create_slots("u", "team")]
        );

        let team = create_layout("/actor/{{ tenant }}:team/facts/", &[]);
        let items = [json!({ "namespaces": ["/actor/t:team/facts/"] })];
        assert!(find_owners(&items, &create_layout(FACTS, &[]), &[&team], &me).is_empty());
    }

    #[test]
    fn matches_entire_actor_id() {
        let items = ["t:a:nn", "t:a:bob", "u:nn", "system"].map(|id| json!({ "actorId": id }));
        let found = find_owners(
            &items,
            &create_layout(FACTS, &[]),
            &[],
            &create_slots("t:a", "nn"),
        );
        assert_eq!(
            found,
            [
                create_slots("t:a", "bob"),
                create_slots("t:a", "nn"),
                create_slots("u", "nn")
            ]
        );
    }
}
