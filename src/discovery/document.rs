//! Assembles a scenario's text, with only the stores and requests that load.

use super::drafting::store::{StoreDraft, remove_store};
use super::render::{CommentLookup, render_store};
use crate::scenario::{Scenario, ScenarioError};

/// Appends `stores` to `preamble`. Drafts come from untrusted input, so whatever `parse` rejects is
/// removed. Returns `None` if no store is left.
pub fn assemble_scenario(
    preamble: &str,
    stores: &mut Vec<StoreDraft>,
    find_comment: CommentLookup,
    parse: impl Fn(&str) -> Result<Scenario, ScenarioError>,
) -> Result<Option<(String, Scenario)>, ScenarioError> {
    while !stores.is_empty() {
        let blocks = Vec::from_iter(stores.iter().map(|store| render_store(store, find_comment)));
        let text = format!("{preamble}\nstores:\n{}", blocks.join("\n"));
        let error = match parse(&text) {
            Ok(scenario) => return Ok(Some((text, scenario))),
            Err(error) => error,
        };
        let lines = Vec::from_iter(
            text.lines()
                .take(error.line.unwrap_or(0) as usize)
                .skip(preamble.lines().count()),
        );
        // The keys that enclose the error's line: the store, its key, and a request's name.
        let find_key = |lines: &[&'_ str], depth: usize| {
            let has_depth = |line: &&str| {
                line.len() - line.trim_start().len() == 2 * depth && !line.trim().is_empty()
            };
            let index = lines.iter().rposition(has_depth)?;
            Some((
                index,
                lines[index]
                    .split(':')
                    .next()?
                    .trim()
                    .trim_matches('"')
                    .to_owned(),
            ))
        };
        let store = find_key(&lines, 1)
            .and_then(|(_, name)| stores.iter_mut().find(|store| store.name == name));
        let Some(store) = store else {
            return Err(error);
        };
        let (start, key) = find_key(&lines, 2).unwrap_or_default();
        let is_named = ["read", "mutations", "references"].contains(&key.as_str());
        let name = find_key(&lines[start..], 3)
            .filter(|_| is_named)
            .map_or(key, |(_, name)| name);
        tracing::debug!(
            store = store.name,
            request = name,
            error = error.message,
            "dropped an invalid draft"
        );
        if !store.remove_request(&name) {
            let resource = store.resource;
            remove_store(stores, resource);
        }
    }
    Ok(None)
}
