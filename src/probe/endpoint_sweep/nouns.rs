//! Compares the names that an API gives to one kind of object in its paths, parameters and fields.
//! A noun is singular, in lower case, and without separators.

use crate::catalog::names::{is_listed, split_words, to_singular};
use crate::catalog::{iter_segments, split_parameter};

/// The last word of a field that holds an id. The words before it say whose.
const ID_SUFFIXES: &str = "id uuid uid guid key slug ref name handle pk number";
/// Path segments that name no object.
const GENERIC_SEGMENTS: &str = "api rest internal legacy old beta compat by byid get list search \
    query batch bulk batchget retrieve fetch lookup find mget info me my all create new add upload";
pub const ACTOR_NOUNS: &str = "user actor owner author creator createdby member account enduser \
    assignee principal subject sub customer me username whoami";
pub const TENANT_NOUNS: &str =
    "tenant org organization organisation workspace company team account";
const SYNONYMS: [&str; 6] = [
    ACTOR_NOUNS,
    TENANT_NOUNS,
    "conversation chat thread session dialog conv convo",
    "file document doc attachment upload asset blob",
    "knowledgebase knowledge kb collection dataset vectorstore index library",
    "message msg turn",
];

/// How well two nouns match, in points that are added up over a request's inputs.
pub const EQUAL_SCORE: i32 = 12;
const AFFIX_SCORE: i32 = 9;
pub const SYNONYM_SCORE: i32 = 6;

/// Splits `parent_chat_ids` into the noun `parentchat` and the suffix `id`.
pub fn split_field_name(name: &str) -> (Option<String>, Option<String>) {
    let mut words: Vec<String> = split_words(name);
    words.retain(|word| word != "x");
    if let Some(last) = words.last_mut() {
        *last = to_singular(last);
    }
    let suffix = words.pop_if(|word| is_listed(ID_SUFFIXES, word));
    let noun = to_singular(&words.concat());
    (Some(noun).filter(|noun| !noun.is_empty()), suffix)
}

pub fn to_noun(text: &str) -> String {
    to_singular(&split_words(text).concat())
}

/// The nouns of the literal segments of `path`, last first.
pub fn list_path_nouns(path: &str) -> Vec<String> {
    let is_version = |noun: &str| {
        (noun.strip_prefix('v')).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut nouns: Vec<String> = iter_segments(path)
        .filter(|segment| split_parameter(segment).is_none() && !segment.contains('\0'))
        .filter_map(|segment| segment.split([':', '.']).next())
        .filter(|segment| !is_listed(GENERIC_SEGMENTS, segment))
        .map(to_noun)
        .filter(|noun| !noun.is_empty() && !is_version(noun))
        .collect();
    nouns.reverse();
    nouns
}

pub fn score_nouns(first: &str, second: &str) -> i32 {
    let (short, long) = match first.len() <= second.len() {
        true => (first, second),
        false => (second, first),
    };
    let is_in_group = |group: &str, noun: &str| {
        (group.split_ascii_whitespace())
            .any(|word| noun == word || word.len() > 3 && noun.ends_with(word))
    };
    if short == long {
        EQUAL_SCORE
    } else if short.len() >= 3 && (long.starts_with(short) || long.ends_with(short)) {
        AFFIX_SCORE
    } else if (SYNONYMS.iter()).any(|group| is_in_group(group, short) && is_in_group(group, long)) {
        SYNONYM_SCORE
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_field_names() {
        let split = |name| {
            let (noun, suffix) = split_field_name(name);
            (noun.unwrap_or_default(), suffix.unwrap_or_default())
        };
        assert_eq!(
            split("knowledgeBaseIds"),
            ("knowledgebase".into(), "id".into())
        );
        assert_eq!(split("X-Workspace-Id"), ("workspace".into(), "id".into()));
        assert_eq!(split("id"), (String::new(), "id".into()));
        assert_eq!(split("folders"), ("folder".into(), String::new()));
    }

    #[test]
    fn ranks_equal_nouns_above_affixes_and_synonyms() {
        let scores = ["document", "doc", "file", "chat"].map(|noun| score_nouns("document", noun));
        assert_eq!(scores, [EQUAL_SCORE, AFFIX_SCORE, SYNONYM_SCORE, 0]);
    }

    #[test]
    fn omits_versions_and_verbs_from_path_nouns() {
        let nouns = list_path_nouns("/api/v1/knowledge-bases/{id}/files:batchGet");
        assert_eq!(nouns, ["file", "knowledgebase"]);
    }
}
