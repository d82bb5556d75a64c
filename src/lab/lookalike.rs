//! Faulty account comparisons, which treat distinct accounts as equal.

use unicode_normalization::UnicodeNormalization;

use super::account::Account;
use super::faults::{FaultFlag, FaultSet};

type AccountComparison = fn(reader: &Account, owner: &Account) -> bool;

const COMPARISONS: &[(FaultFlag, AccountComparison)] = &[
    (FaultFlag::ActorOnlyFilter, |a, b| a.actor == b.actor),
    (FaultFlag::PrefixMatch, |reader, owner| {
        reader.tenant == owner.tenant && owner.actor.starts_with(&reader.actor)
    }),
    (FaultFlag::LikeMatch, |reader, owner| {
        reader.tenant == owner.tenant
            && matches_like(reader.actor.as_bytes(), owner.actor.as_bytes())
    }),
    (FaultFlag::JoinedKey, |a, b| {
        format!("{}:{}", a.tenant, a.actor) == format!("{}:{}", b.tenant, b.actor)
    }),
    (FaultFlag::CaseFolded, |a, b| {
        has_same_key(a, b, str::to_lowercase)
    }),
    (FaultFlag::SanitisedKey, |a, b| {
        has_same_key(a, b, |id| id.replace(|c: char| !c.is_alphanumeric(), "-"))
    }),
    (FaultFlag::TruncatedKey, |a, b| {
        has_same_key(a, b, |id| id.chars().take(64).collect())
    }),
    (FaultFlag::UnicodeFolded, |a, b| {
        has_same_key(a, b, |id| id.nfkc().collect())
    }),
];

/// Returns the comparison of the first enabled fault, if any.
pub fn find_comparison(faults: FaultSet) -> Option<AccountComparison> {
    let actual = COMPARISONS
        .iter()
        .find(|(fault, _)| faults.is_enabled(*fault));
    actual.map(|(_, comparison)| *comparison)
}

fn has_same_key(a: &Account, b: &Account, to_key: fn(&str) -> String) -> bool {
    to_key(&a.actor) == to_key(&b.actor) && to_key(&a.tenant) == to_key(&b.tenant)
}

/// SQL's `text LIKE pattern`.
fn matches_like(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'%', rest @ ..], _) => (0..=text.len()).any(|skip| matches_like(rest, &text[skip..])),
        ([expected, rest @ ..], [actual, text_rest @ ..]) => {
            (*expected == b'_' || expected == actual) && matches_like(rest, text_rest)
        }
        (_, []) => false,
    }
}
