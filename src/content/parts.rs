//! Splits a response of any format into parts that can be compared one by one.

use std::collections::HashSet;

use serde_json::Value;

use super::digest::{Digest, DigestKey};

/// A timestamp in the header of an audio or image file then changes only one part.
const BLOCK_LENGTH: usize = 64;
/// A shorter id is masked only where it is a whole word, since it also occurs by chance.
const MIN_MASKED_LENGTH: usize = 8;

/// The digests of a response's JSON values with their locations, of its lines, or of its blocks.
pub type ResponseParts = HashSet<Digest>;

/// Splits `bodies`, leaving out each echo of `sent_values`.
pub fn split_response(
    key: &DigestKey,
    bodies: &[Vec<u8>],
    sent_values: &[String],
) -> ResponseParts {
    let mut splitter = Splitter {
        key,
        sent_values,
        parts: ResponseParts::new(),
    };
    for body in bodies {
        if let Ok(document) = serde_json::from_slice(body) {
            splitter.add_value(0, &document);
        } else if let Ok(text) = str::from_utf8(body) {
            text.lines().for_each(|line| splitter.add_text(0, line));
        } else {
            let blocks = body.chunks(BLOCK_LENGTH).enumerate();
            splitter.parts.extend(blocks.map(|block| key.digest(block)));
        }
    }
    splitter.parts
}

struct Splitter<'a> {
    key: &'a DigestKey,
    sent_values: &'a [String],
    parts: ResponseParts,
}

impl Splitter<'_> {
    fn add_value(&mut self, location: Digest, value: &Value) {
        match value {
            Value::Object(fields) => (fields.iter())
                .for_each(|(name, field)| self.add_value(self.key.digest((location, name)), field)),
            Value::Array(items) => items.iter().for_each(|item| self.add_value(location, item)),
            Value::String(text) => self.add_text(location, text),
            scalar => self.add_text(location, &scalar.to_string()),
        }
    }

    fn add_text(&mut self, location: Digest, text: &str) {
        if self.sent_values.iter().any(|sent| sent == text) {
            return;
        }
        let mask_value = |text: String, sent: &String| match sent.len() {
            MIN_MASKED_LENGTH.. => text.replace(sent, ""),
            _ => (text.split_inclusive(|character: char| !character.is_alphanumeric()))
                .map(|word| match word.strip_prefix(sent) {
                    Some(rest) if !rest.starts_with(char::is_alphanumeric) => rest,
                    _ => word,
                })
                .collect(),
        };
        let masked = self.sent_values.iter().fold(text.to_owned(), mask_value);
        self.parts.insert(self.key.digest((location, masked)));
    }
}
