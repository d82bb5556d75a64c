//! Finds the ids of the records that contain a marker, when the write's response did not give them.

use serde_json::Value;

use super::operation_result::OperationResult;
use crate::canary::{Marker, MarkerScanner};
use crate::scenario::{CaptureSource, Fields, Request, value_to_text};

/// Compares ids as text, because one response may give `17` and another `"17"`.
pub(super) fn is_same_id(left: &Value, right: &Value) -> bool {
    value_to_text(left) == value_to_text(right)
}

/// For each id that is needed, the field in which a record carries it.
pub struct IdLocator(Vec<(String, String)>);

/// The JSON key from which `request` captures `id`, or else `id` itself.
pub fn find_id_key(request: &Request, id: &str) -> String {
    let mut captures = request.iter_captures().filter(|capture| capture.name == id);
    let key = captures.find_map(|capture| {
        let CaptureSource::Path(path) = &capture.source else {
            return None;
        };
        let path = path.to_string();
        path.rsplit(['.', '[', ']', '\'', '"'])
            .find(|part| {
                part.starts_with(|character: char| character.is_alphabetic() || character == '_')
            })
            .map(String::from)
    });
    key.unwrap_or_else(|| id.to_owned())
}

impl IdLocator {
    /// Assumes that a record has its ids under the same keys as the response to `write`.
    pub fn new<'a>(write: &Request, ids: impl Iterator<Item = &'a String>) -> Self {
        Self(ids.map(|id| (id.clone(), find_id_key(write, id))).collect())
    }

    /// The ids of the records in `sent` that contain a marker for which `is_match` is true.
    pub fn locate_records(
        &self,
        scanner: &MarkerScanner,
        result: &OperationResult,
        is_match: impl Fn(Marker) -> bool,
    ) -> Vec<Fields> {
        let contains_marker =
            |text: &[u8]| (scanner.scan_bytes(text).matches.iter()).any(|hit| is_match(hit.marker));
        let mut records = Vec::new();
        for document in &result.response.documents {
            self.collect_ids(document, &contains_marker, &mut records);
        }
        records
    }

    pub fn for_plain_id() -> Self {
        Self(vec![("id".into(), "id".into())])
    }

    /// Adds to `found` the ids of each innermost object that has all the ids and a matching text.
    /// Returns true if `value` has a matching text outside any such object.
    fn collect_ids(
        &self,
        value: &Value,
        is_match: &impl Fn(&[u8]) -> bool,
        found: &mut Vec<Fields>,
    ) -> bool {
        match value {
            Value::String(text) => is_match(text.as_bytes()),
            // An object with a list of several items is a container, which may hold real data too.
            Value::Array(items) => {
                items.iter().fold(false, |any, item| {
                    self.collect_ids(item, is_match, found) | any
                }) && items.len() == 1
            }
            Value::Object(fields) => {
                if !fields.values().fold(false, |any, item| {
                    self.collect_ids(item, is_match, found) | any
                }) {
                    return false;
                }
                let id = |(id, name): &(String, String)| {
                    let value = fields.get(name)?;
                    (value.is_string() || value.is_number()).then(|| (id.clone(), value.clone()))
                };
                match self.0.iter().map(id).collect::<Option<Fields>>() {
                    Some(ids) if !found.contains(&ids) => found.push(ids),
                    Some(_) => {}
                    None => return true,
                }
                false
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find_ids(document: Value) -> Vec<Value> {
        let mut found = Vec::new();
        IdLocator::for_plain_id().collect_ids(&document, &|text| text == b"ours", &mut found);
        found.into_iter().map(|ids| ids["id"].clone()).collect()
    }

    #[test]
    fn finds_only_the_record_that_contains_the_text() {
        let records = json!({"id": "page", "items": [{"id": 1, "text": "real"}, {"id": 2, "body": {"parts": ["ours"]}}]});
        assert_eq!(find_ids(records), [json!(2)]);
    }

    #[test]
    fn never_returns_a_container_of_real_records() {
        assert!(
            find_ids(json!({"id": "folder", "items": [{"text": "real"}, {"text": "ours"}]}))
                .is_empty()
        );
    }
}
