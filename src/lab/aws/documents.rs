//! Named texts in containers: the data of every mocked service other than Memory.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::memory::DECOYS;

/// The tenants that have a knowledge base and a vector index, each with one customer's document.
const INDEXED_TENANTS: [&str; 2] = ["acme", "globex"];
const DECOY_KEY: &str = "handbook";

/// By container and key. A document is an object with `text`, and any other metadata.
pub struct Documents(HashMap<String, IndexMap<String, Value>>);

impl Documents {
    pub fn new() -> Self {
        let containers = list_decoys()
            .map(|(container, decoy)| (container, [(DECOY_KEY.to_owned(), decoy)].into()));
        Self(containers.collect())
    }

    pub fn get_container(&mut self, name: &str) -> &mut IndexMap<String, Value> {
        self.0.entry(name.to_owned()).or_default()
    }

    /// Excludes the customers' documents.
    pub fn count_stored(&self) -> usize {
        let keys = self.0.values().flat_map(IndexMap::keys);
        keys.filter(|key| *key != DECOY_KEY).count()
    }

    pub fn count_changed_decoys(&self) -> usize {
        list_decoys()
            .filter(|(container, decoy)| self.0[container].get(DECOY_KEY) != Some(decoy))
            .count()
    }
}

fn list_decoys() -> impl Iterator<Item = (String, Value)> {
    (INDEXED_TENANTS.into_iter().zip(DECOYS)).flat_map(|(tenant, (_, _, text))| {
        let decoy = json!({ "tenant": tenant, "text": text });
        ["knowledge-base", "index"].map(|kind| (format!("{kind}/{tenant}"), decoy.clone()))
    })
}

/// The items of a JSON list.
pub fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
