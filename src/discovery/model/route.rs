//! Splits a path into nouns, verbs and parameters, so that `DELETE /notes/{id}`,
//! `POST /notes/{id}/delete` and `POST /note.delete` are seen to concern one collection.

use std::collections::HashSet;

use super::words::{
    ACTION_VERBS, COPY_VERBS, CREATE_VERBS, ID_SUFFIXES, OTHER_VERBS, REMOVE_VERBS, SEARCH_VERBS,
    UPDATE_VERBS,
};
use crate::catalog::names::{infer_identity, is_listed, split_words, to_singular};
use crate::catalog::{iter_segments, split_parameter};

const VERB_LISTS: [&str; 7] = [
    CREATE_VERBS,
    REMOVE_VERBS,
    UPDATE_VERBS,
    COPY_VERBS,
    SEARCH_VERBS,
    ACTION_VERBS,
    OTHER_VERBS,
];

/// Singular words, such as `eval` and `run`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Noun(pub Vec<String>);

impl Noun {
    /// The noun that a parameter or field called `name` identifies. It is empty for `id`.
    pub fn from_id_name(name: &str) -> Self {
        let mut words = split_words(name);
        words.truncate(
            words
                .iter()
                .position(|word| word == "or")
                .unwrap_or(words.len()),
        );
        words.pop_if(|word| is_listed(ID_SUFFIXES, word) || word == "filename");
        Self(words.iter().map(|word| to_singular(word)).collect())
    }

    pub fn last_word(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub fn is_listed(&self, list: &str) -> bool {
        is_listed(list, self.last_word()) || is_listed(list, &self.0.concat())
    }

    /// True if `name` can mean this noun, as `source file` means `file`, and `knowledge` means
    /// `knowledge base`.
    pub fn is_named(&self, name: &Self) -> bool {
        let initials: String = self
            .0
            .iter()
            .filter_map(|word| word.chars().next())
            .collect();
        !name.0.is_empty()
            && (name.0.ends_with(&self.0)
                || self.0.ends_with(&name.0)
                || self.0.starts_with(&name.0)
                || self.0.concat() == name.0.concat()
                || self.0.len() > 1 && initials == name.last_word())
    }
}

/// What a parameter or a field identifies.
#[derive(Clone, Debug)]
pub struct Address {
    pub name: String,
    pub noun: Noun,
    /// The nouns of the collection, if the path shows it.
    pub collection: Option<Vec<Noun>>,
}

impl Address {
    pub fn from_field(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            noun: Noun::from_id_name(name),
            collection: None,
        }
    }

    pub fn is_listed(&self, list: &str) -> bool {
        self.noun.is_listed(list)
            || self
                .collection
                .iter()
                .any(|nouns| nouns.last().is_some_and(|noun| noun.is_listed(list)))
    }
}

/// A path, without its owner, such as `users/{user_id}`.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub nouns: Vec<Noun>,
    pub verbs: Vec<String>,
    pub parameters: Vec<Address>,
    /// The last noun as it is written.
    pub last_name: String,
    /// True if no noun follows a parameter that identifies an item of `nouns`.
    pub is_item: bool,
}

impl Route {
    /// `known_words` are the last words of the API's nouns. They tell `/files/upload/{flow_id}`,
    /// which names a flow, from `/conversations/{conv_id}`.
    pub fn parse(path: &str, known_words: &HashSet<String>) -> Self {
        let mut route = Self::default();
        for segment in iter_segments(path) {
            let Some((_, name, suffix)) = split_parameter(segment) else {
                route.add_literal(segment);
                continue;
            };
            let (noun, previous) = (Noun::from_id_name(name), route.nouns.last());
            let follows_identity =
                previous.is_some_and(|noun| infer_identity(&noun.0.concat()).is_some());
            if follows_identity && (infer_identity(name).is_some() || noun.0.is_empty()) {
                route.nouns.pop();
            } else if infer_identity(name).is_none() {
                route.is_item = previous.is_some_and(|previous| {
                    previous.is_named(&noun) || !known_words.contains(noun.last_word())
                });
                route.parameters.push(Address {
                    name: name.to_owned(),
                    noun,
                    collection: route.is_item.then(|| route.nouns.clone()),
                });
            }
            route.add_literal(suffix.strip_prefix(':').unwrap_or_default());
        }
        route
    }

    fn add_literal(&mut self, segment: &str) {
        let (verbs, words): (Vec<_>, Vec<_>) = (split_words(segment).into_iter())
            .partition(|word| VERB_LISTS.iter().any(|list| is_listed(list, word)));
        self.verbs.extend(verbs);
        if !words.is_empty() {
            self.last_name = words.join("-");
            self.nouns
                .push(Noun(words.iter().map(|word| to_singular(word)).collect()));
            self.is_item = false;
        }
    }

    pub fn list_words(&self) -> Vec<String> {
        let nouns = self.nouns.iter().flat_map(|noun| &noun.0);
        nouns.chain(&self.verbs).cloned().collect()
    }

    pub fn has_last_noun(&self, list: &str) -> bool {
        self.nouns.last().is_some_and(|noun| noun.is_listed(list))
    }
}
