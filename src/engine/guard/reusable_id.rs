//! Tells the ids that a target may assign again from those that name one object for ever.

use std::collections::HashSet;

use serde_json::Value;

use crate::scenario::value_to_text;

/// The shortest id, in letters and digits, that counts as random.
const MIN_RANDOM_LENGTH: usize = 16;
const UUID_LENGTH: usize = 36;

/// False only if `id` contains `run_id`, or ends in a UUID or a long random or time-based value.
pub fn is_reusable(id: &Value, run_id: &str) -> bool {
    let text = value_to_text(id);
    // In `tenants/UUID/notes/17`, only the last segment tells one record from the next.
    let segment = text.rsplit(['/', ':']).next().unwrap_or_default();
    !(text.contains(run_id) || ends_with_uuid(segment) || is_random(segment))
}

fn ends_with_uuid(text: &str) -> bool {
    let suffix = text.get(text.len().saturating_sub(UUID_LENGTH)..);
    // A counter may be formatted as a UUID.
    suffix.is_some_and(|suffix| {
        uuid::Uuid::try_parse(suffix).is_ok() && suffix.chars().collect::<HashSet<_>>().len() > 7
    })
}

fn is_random(text: &str) -> bool {
    let tokens: Vec<&str> = (text.split(|character: char| !character.is_ascii_alphanumeric()))
        .filter(|token| !token.is_empty())
        .collect();
    // A short last token may be a counter or a name under a random parent id.
    tokens.last().is_some_and(|token| token.len() >= 8)
        && (tokens.last().is_some_and(|token| is_random_token(token))
            || matches!(tokens[..], [.., timestamp, suffix]
                if is_random_token(timestamp)
                    && timestamp.bytes().all(|byte| byte.is_ascii_digit())
                    && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())))
}

fn is_random_token(token: &str) -> bool {
    let significant = token.trim_start_matches('0');
    if token.len() < MIN_RANDOM_LENGTH || significant.len() < 9 {
        return false;
    }
    if token.bytes().all(|byte| byte.is_ascii_digit()) {
        return !significant.contains("0000000");
    }
    let count_pairs = |is_match: fn(u8, u8) -> bool| {
        let pairs = token.as_bytes().windows(2);
        pairs.filter(|pair| is_match(pair[0], pair[1])).count()
    };
    let digit_changes = count_pairs(|left, right| left.is_ascii_digit() != right.is_ascii_digit());
    let case_changes =
        count_pairs(|left, right| left.is_ascii_lowercase() && right.is_ascii_uppercase());
    token.bytes().all(|byte| byte.is_ascii_hexdigit())
        || digit_changes >= 3
        || case_changes * 4 > token.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counters_names_and_short_ids_are_reusable() {
        assert!(is_reusable(&json!(17), "slrun"));
        for id in [
            "chat-17",
            "a3f91c02",
            "0000000000000017",
            "ORDER202400000017",
            "MyFavouriteColourNote",
            "00000000-0000-0000-0000-000000000017",
            "3f2b8c1e-9d47-4a65-b0c3-7e5f1a2d4c68/17",
            "3f2b8c1e9d474a65b0c37e5f1a2d4c68-17",
            "3f2b8c1e9d474a65b0c37e5f1a2d4c68_settings",
        ] {
            assert!(is_reusable(&json!(id), "slrun"), "{id}");
        }
    }

    #[test]
    fn random_and_invented_ids_are_not_reusable() {
        for id in [
            "slrunk0001",
            "mem-3f2b8c1e-9d47-4a65-b0c3-7e5f1a2d4c68",
            "507f1f77bcf86cd799439011",
            "01ARZ3NDEKTSV4RRFFQ69G5FAV",
            "file-8kQz2LmV9xTb4RnW7cYd",
            "1541815603606036480",
            "0000001756147154000#ffa53e54",
        ] {
            assert!(!is_reusable(&json!(id), "slrun"), "{id}");
        }
    }
}
