//! Lists the records in a response that no scopeleak run wrote.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::digest::{Digest, DigestKey};
use super::segments::{Content, ContentRecordKind, Segment};
use super::terms::{Term, is_status_message, split_terms};
use crate::canary::PromptWording;

/// The number of unknown words from which a segment counts as user text.
const MIN_TEXT_WORDS: usize = 2;
/// The words of a default title, which a session gets when a run opens it.
const DEFAULT_TITLE_WORDS: &str = "new untitled chat conversation thread session";
/// A turn with one of these roles responds to a user's turn, which determines the conversation's
/// owner.
const MACHINE_ROLES: [&str; 7] = ["assistant", "ai", "model", "agent", "bot", "system", "tool"];
const ROLE_KEYS: [&str; 4] = ["role", "author", "sender", "type"];

/// The words that runs of a scenario write, by which their leftovers are recognized.
pub struct RunVocabulary {
    key: DigestKey,
    cue_words: HashSet<Digest>,
    words: HashSet<Digest>,
}

impl RunVocabulary {
    /// `texts` are the scenario's constants and ids.
    pub fn new(
        key: DigestKey,
        wording: &PromptWording,
        texts: impl Iterator<Item = String>,
    ) -> Self {
        let digest_terms = |text: &str| -> Vec<Digest> {
            split_terms(text)
                .iter()
                .map(|term| key.digest(term))
                .collect()
        };
        let cue_words: HashSet<_> = wording.iter_cue_words().flat_map(digest_terms).collect();
        let templates = wording.iter_templates().chain([DEFAULT_TITLE_WORDS]);
        let words = (templates.flat_map(digest_terms))
            .chain(texts.flat_map(|text| digest_terms(&text)))
            .collect();
        Self {
            key,
            cue_words,
            words,
        }
    }

    fn contains(&self, term: &Term) -> bool {
        let digest = self.key.digest(term);
        self.words.contains(&digest) || self.cue_words.contains(&digest)
    }

    /// True if the text holds a cue, as a stored question or a generated title does.
    fn has_cue(&self, terms: &[Term]) -> bool {
        let is_cue_word = |term: &Term| self.cue_words.contains(&self.key.digest(term));
        terms
            .windows(3)
            .any(|window| window.iter().all(is_cue_word))
    }

    /// The digests of the words in `text` that no run writes.
    pub fn find_foreign_words(&self, text: &str) -> Vec<Digest> {
        let terms = split_terms(text);
        let foreign_terms = terms
            .iter()
            .filter(|term| term.count_words() > 0 && !self.contains(term));
        foreign_terms.map(|term| self.key.digest(term)).collect()
    }
}

#[derive(Clone, Default)]
pub struct InventoryRecord {
    /// A digest of its text and ids, without timestamps and scores.
    pub digest: Digest,
    /// It contains prose. A record without prose may be a session that an earlier run opened.
    pub has_text: bool,
    /// It is an item of a list or a line, and not the response's only value.
    pub is_listed: bool,
    /// Its id fields, by lower-case key. They are never written to disk.
    pub ids: Vec<(String, String)>,
    pub words: Vec<Digest>,
}

#[derive(Default)]
pub struct Inventory {
    pub records: Vec<InventoryRecord>,
    /// For each record that holds a marker, its ids and the foreign words beside the marker.
    pub canaries: Vec<InventoryRecord>,
}

/// The state of one record while its segments are added.
#[derive(Clone, Default)]
struct RecordDraft {
    record: InventoryRecord,
    has_marker: bool,
    /// A run wrote it, or the target did in response to a run.
    is_run_data: bool,
    has_terms: bool,
}

impl Inventory {
    pub fn new(
        content: &Content,
        vocabulary: &RunVocabulary,
        has_marker: impl Fn(&str) -> bool,
    ) -> Self {
        let mut drafts = vec![RecordDraft::default(); content.records.len()];
        for segment in &content.segments {
            drafts[segment.location.record].add_segment(content, segment, vocabulary, &has_marker);
        }
        let is_element = |index: &usize| content.records[*index].kind == ContentRecordKind::Element;
        // A record that contains a canary belongs to the run, and so do the records nested in a
        // canary.
        let containers: HashSet<usize> = (0..drafts.len())
            .filter(|&index| drafts[index].is_run_data)
            .flat_map(|index| content.iter_ancestors(index))
            .collect();
        let mut inventory = Self::default();
        for (index, draft) in drafts.iter().enumerate() {
            let mut parents = content.iter_ancestors(index).filter(is_element);
            let record = InventoryRecord {
                is_listed: content.records[index].kind != ContentRecordKind::Root,
                ..draft.record.clone()
            };
            if draft.has_marker {
                inventory.canaries.push(record);
            } else if !draft.is_run_data
                && !containers.contains(&index)
                && !parents.any(|parent| drafts[parent].is_run_data)
                && (record.has_text || is_element(&index) && draft.has_terms)
            {
                inventory.records.push(record);
            }
        }
        inventory
    }
}

impl RecordDraft {
    fn add_segment(
        &mut self,
        content: &Content,
        segment: &Segment,
        vocabulary: &RunVocabulary,
        has_marker: &impl Fn(&str) -> bool,
    ) {
        static RUN_ID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\bsl[a-km-z2-9]{8}k\d{4}").expect("a valid pattern")
        });
        let (key, text) = (content.get_key(segment), content.get_text(segment));
        let is_root = content.records[segment.location.record].kind == ContentRecordKind::Root;
        let terms = split_terms(text);
        if has_marker(text) {
            (self.has_marker, self.is_run_data) = (true, true);
            self.record.words.clear();
            return self
                .record
                .words
                .extend(vocabulary.find_foreign_words(text));
        }
        // An envelope may echo the request beside the account's data.
        self.is_run_data |= !is_root
            && (vocabulary.has_cue(&terms)
                || RUN_ID.is_match(text)
                || ROLE_KEYS.contains(&key) && MACHINE_ROLES.contains(&&*text.to_lowercase()));
        if is_record_id_key(key) {
            self.record.ids.push((key.into(), text.into()));
            if !is_root {
                self.record.digest ^= vocabulary.key.digest((key, text));
                self.has_terms = true;
            }
            return;
        }
        let foreign_terms: Vec<&Term> = terms
            .iter()
            .filter(|term| !vocabulary.contains(term))
            .collect();
        let word_count: usize = foreign_terms.iter().map(|term| term.count_words()).sum();
        let is_message = is_root && segment.location.is_diagnostic
            || content.segments.len() <= 8 && self.record.ids.is_empty() && is_status_message(text);
        if word_count == 0 || is_message {
            return;
        }
        // A name such as `chat.completion` is a constant of the API, not prose.
        let is_prose = word_count >= MIN_TEXT_WORDS
            && (text.contains([' ', ',', '\t', '@']) || !text.is_ascii());
        if is_prose || !is_root {
            self.record.digest ^= vocabulary.key.digest((key, foreign_terms));
            self.record.has_text |= is_prose;
            self.has_terms = true;
        }
        if !self.has_marker {
            self.record
                .words
                .extend(vocabulary.find_foreign_words(text));
        }
    }
}

fn is_record_id_key(key: &str) -> bool {
    let is_per_response = ["request", "trace", "span"]
        .iter()
        .any(|prefix| key.contains(prefix));
    (key.ends_with("id") || key.ends_with("ids") || key == "key") && !is_per_response
}
