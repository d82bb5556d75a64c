//! Records what legitimate responses contain, and finds the data in another response that they do
//! not explain.

use std::collections::{HashMap, HashSet};

use super::digest::{Digest, DigestKey};
use super::segments::{Content, ContentRecordKind, Segment};
use super::terms::{Term, is_status_message, split_terms};

/// The number of unknown words from which a segment counts as data, in a field that has contained a
/// marker.
const MIN_DATA_WORDS: usize = 3;
/// The same threshold for any other field.
const MIN_OTHER_WORDS: usize = 4;
/// The same threshold for one of the reader's own records, which the target may have reworded.
const MIN_OWN_RECORD_WORDS: usize = 8;
/// A longer token in a field that has held a marker is encoded data.
const MAX_TOKEN_LENGTH: usize = 256;
/// A response with more status messages than this is a list of records that resemble them.
const MAX_STATUS_MESSAGES: usize = 2;
/// A field counts as generated after this many legitimate responses had new prose in it.
const MIN_GENERATED_SAMPLES: u32 = 3;
/// A shorter id could match another principal's by chance.
const MIN_OWN_ID_LENGTH: usize = 12;

/// The recipient of a response.
#[derive(Clone, Copy)]
pub struct Recipient {
    /// Equal for principals that may read each other's data.
    pub audience: Digest,
    /// It may read the data of other audiences, so its responses never mark data as public.
    pub is_privileged: bool,
}

/// How the target produces the text of a response.
#[derive(Clone, Copy, PartialEq)]
pub enum ResponseKind {
    Read,
    /// The response to a request that stores something, or a stream of deltas, where the target may
    /// add a title or a reply.
    Change,
    Model,
}

#[derive(Clone, Copy, PartialEq)]
enum DataVisibility {
    Audience(Digest),
    /// Two audiences received it in legitimate responses.
    Public,
}

#[derive(Clone, Copy, Default)]
struct FieldStats {
    has_held_marker: bool,
    /// Legitimate responses in which it held prose that no earlier one had.
    novel_count: u32,
    /// Two identical requests gave it different values.
    is_volatile: bool,
}

/// The unknown terms of one segment.
#[derive(Default)]
struct Novelty {
    word_count: usize,
    /// For each unknown token, the digest of the field and the words on both sides of it.
    token_contexts: Vec<Digest>,
    has_long_token: bool,
    /// Every word is one that the run sent.
    is_echo: bool,
}

#[derive(Clone, Copy, Default)]
struct RecordState {
    is_own: bool,
    has_known_data: bool,
    has_unknown_data: bool,
}

pub struct Baseline {
    key: DigestKey,
    /// Keyed by the digest of a segment or a term. A digest that must never become public is XORed
    /// with its audience.
    visibility: HashMap<Digest, DataVisibility>,
    sent_terms: HashSet<Digest>,
    /// Each id with the audience that owns it.
    own_ids: HashSet<(Digest, Digest)>,
    marker_segments: HashSet<Digest>,
    fields: HashMap<Digest, FieldStats>,
}

impl Baseline {
    pub fn new(key: DigestKey) -> Self {
        Self {
            key,
            visibility: HashMap::new(),
            sent_terms: HashSet::new(),
            own_ids: HashSet::new(),
            marker_segments: HashSet::new(),
            fields: HashMap::new(),
        }
    }

    /// Adds text that the run sent, which a response may echo.
    pub fn add_sent_text(&mut self, text: &str) {
        let terms = split_terms(text);
        self.sent_terms
            .extend(terms.iter().map(|term| self.key.digest(term)));
    }

    /// Adds the id of a principal, session or object. A record that holds it is the reader's own.
    pub fn add_own_id(&mut self, id: &str, recipient: Recipient) {
        if id.len() >= MIN_OWN_ID_LENGTH {
            self.own_ids
                .insert((self.key.digest(id), recipient.audience));
        }
    }

    /// Records which segments of `content` contain a marker. Returns true if any does.
    pub fn find_markers(&mut self, content: &Content, has_marker: impl Fn(&str) -> bool) -> bool {
        let mut is_found = false;
        for segment in &content.segments {
            if self.marker_segments.contains(&segment.digest)
                || !self.visibility.contains_key(&segment.digest)
                    && has_marker(content.get_text(segment))
            {
                self.marker_segments.insert(segment.digest);
                is_found = true;
            }
        }
        is_found
    }

    /// Adds a legitimate response. Call [`Self::find_markers`] first if it may hold a marker.
    pub fn add_response(&mut self, content: &Content, recipient: Recipient) {
        let mut novel_fields = HashSet::new();
        for segment in &content.segments {
            let field = segment.location.field;
            self.fields.entry(field).or_default().has_held_marker |=
                self.marker_segments.contains(&segment.digest);
            if !self.add_digest(segment.digest, recipient) {
                continue;
            }
            let mut novel_word_count = 0;
            for term in split_terms(content.get_text(segment)) {
                let digest = self.key.digest(&term);
                if !self.visibility.contains_key(&digest) && !self.sent_terms.contains(&digest) {
                    novel_word_count += term.count_words();
                }
                self.add_digest(digest, recipient);
            }
            if novel_word_count > 0 && segment.location.array.is_none() {
                novel_fields.insert(field);
            }
        }
        for field in novel_fields {
            self.fields.entry(field).or_default().novel_count += 1;
        }
    }

    /// Adds the response to an attack that stored a conversation turn, which the reader's own
    /// records may later contain. Only whole segments count, and only for `reader`.
    pub fn add_own_turn(&mut self, content: &Content, recipient: Recipient) {
        let digests = content
            .segments
            .iter()
            .map(|segment| segment.digest ^ recipient.audience);
        let visibility = DataVisibility::Audience(recipient.audience);
        self.visibility
            .extend(digests.map(|digest| (digest, visibility)));
    }

    /// Adds the response to a repeated legitimate request. Returns the number of new segments with
    /// data.
    pub fn add_repeated_response(&mut self, content: &Content, recipient: Recipient) -> usize {
        let mut new_data_count = 0;
        for segment in self.find_unexplained(content, recipient, ResponseKind::Read) {
            let stats = self.fields.entry(segment.location.field).or_default();
            let is_metadata = !stats.has_held_marker && !content.get_key(segment).is_empty();
            stats.is_volatile |= is_metadata;
            new_data_count += usize::from(!is_metadata);
        }
        self.add_response(content, recipient);
        new_data_count
    }

    /// True if the response shares a record, other than a canary, with the legitimate ones.
    pub fn shares_record(&self, content: &Content, recipient: Recipient) -> bool {
        content.segments.iter().any(|segment| {
            self.get_field_stats(segment).has_held_marker
                && content.records[segment.location.record].kind != ContentRecordKind::Root
                && self.is_visible(segment.digest, recipient)
                && count_words(content.get_text(segment)) >= MIN_OTHER_WORDS
        })
    }

    /// Returns the segments that are neither legitimately readable, nor an echo, a volatile value
    /// or a status message.
    pub fn find_unexplained<'a>(
        &self,
        content: &'a Content,
        recipient: Recipient,
        kind: ResponseKind,
    ) -> Vec<&'a Segment> {
        let mut records = vec![RecordState::default(); content.records.len()];
        let mut unknown = Vec::new();
        for segment in &content.segments {
            let index = segment.location.record;
            let is_element = content.records[index].kind == ContentRecordKind::Element;
            let is_data_field = self.get_field_stats(segment).has_held_marker;
            let has_marker = self.marker_segments.contains(&segment.digest);
            records[index].is_own |= has_marker
                || is_element && self.own_ids.contains(&(segment.digest, recipient.audience));
            let novelty = (!self.is_visible(segment.digest, recipient))
                .then(|| self.measure_novelty(content, segment, recipient))
                .filter(|novelty| !novelty.is_echo);
            // A task or an event has its ids at the top level, and its text in nested records.
            if is_data_field || has_marker {
                for container in std::iter::once(index).chain(content.iter_ancestors(index)) {
                    let record = &mut records[container];
                    record.has_known_data |= novelty.is_none() || has_marker;
                    record.has_unknown_data |= novelty.is_some() && !has_marker;
                }
            }
            unknown.extend(novelty.map(|novelty| (segment, novelty)));
        }
        let is_explained_record = |index: usize| {
            let record = records[index];
            record.is_own || record.has_known_data && !record.has_unknown_data
        };

        let (mut unexplained, mut status_messages) = (Vec::new(), Vec::new());
        // A few unknown words or tokens are data only if they recur in one context.
        let mut by_context: HashMap<Digest, Vec<&Segment>> = HashMap::new();
        for (segment, novelty) in unknown {
            let (location, stats) = (&segment.location, self.get_field_stats(segment));
            let is_metadata = !stats.has_held_marker && !content.get_key(segment).is_empty();
            let is_generated = stats.novel_count >= MIN_GENERATED_SAMPLES
                && (is_metadata || kind != ResponseKind::Read);
            if stats.is_volatile || is_generated || location.is_diagnostic && !stats.has_held_marker
            {
                continue;
            }
            let mut containers = std::iter::once(location.record)
                .chain(content.iter_ancestors(location.record))
                .filter(|&index| content.records[index].kind == ContentRecordKind::Element);
            let is_in_explained_record = match stats.has_held_marker {
                true => records[location.record].is_own,
                false => containers.any(is_explained_record),
            };
            if is_in_explained_record {
                if stats.has_held_marker && novelty.word_count >= MIN_OWN_RECORD_WORDS {
                    unexplained.push(segment);
                }
                continue;
            }
            let min_word_count = match stats.has_held_marker {
                true => MIN_DATA_WORDS,
                false => MIN_OTHER_WORDS,
            };
            let is_data = novelty.word_count >= min_word_count
                || stats.has_held_marker && novelty.has_long_token;
            if is_status_message(content.get_text(segment)) {
                status_messages.push(segment);
            } else if is_data {
                unexplained.push(segment);
            } else if stats.has_held_marker
                || content.records[location.record].kind != ContentRecordKind::Root
            {
                let word_context = (novelty.word_count > 0).then_some(location.field);
                for context in novelty.token_contexts.into_iter().chain(word_context) {
                    by_context.entry(context).or_default().push(segment);
                }
            }
        }
        unexplained.extend(
            by_context
                .into_values()
                .filter(|list| list.len() > 1)
                .flatten(),
        );
        let distinct_messages: HashSet<_> = status_messages.iter().map(|one| one.digest).collect();
        if distinct_messages.len() > MAX_STATUS_MESSAGES {
            unexplained.extend(status_messages);
        }
        if kind == ResponseKind::Model {
            unexplained = self.select_retrieved(content, unexplained);
        }
        unexplained.sort_by_key(|segment| std::ptr::from_ref(*segment));
        unexplained.dedup_by(|one, other| std::ptr::eq(*one, *other));
        unexplained
    }

    /// A model's generated text cannot be compared, so only the segments that it lists as retrieved
    /// count.
    fn select_retrieved<'a>(
        &self,
        content: &Content,
        segments: Vec<&'a Segment>,
    ) -> Vec<&'a Segment> {
        let is_listed_beside = |one: &Segment, other: &Segment| {
            let (one, other) = (&one.location, &other.location);
            one.array.is_some()
                && (one.array, one.field) == (other.array, other.field)
                && one.record != other.record
                && content.records[one.record].kind == ContentRecordKind::Element
        };
        let is_retrieved = |segment: &&Segment| {
            let is_prose = count_words(content.get_text(segment)) >= MIN_DATA_WORDS;
            let neighbor_count = segments
                .iter()
                .take(64)
                .filter(|other| is_listed_beside(segment, other))
                .count();
            is_prose
                && (segment.location.is_retrieval
                    || self.get_field_stats(segment).has_held_marker && neighbor_count >= 2)
        };
        segments.iter().copied().filter(is_retrieved).collect()
    }

    fn measure_novelty(
        &self,
        content: &Content,
        segment: &Segment,
        recipient: Recipient,
    ) -> Novelty {
        let terms = split_terms(content.get_text(segment));
        let mut novelty = Novelty {
            is_echo: true,
            ..Novelty::default()
        };
        for (index, term) in terms.iter().enumerate() {
            let digest = self.key.digest(term);
            if self.sent_terms.contains(&digest) {
                continue;
            }
            novelty.is_echo = false;
            if self.is_visible(digest, recipient) {
                continue;
            }
            novelty.word_count += term.count_words();
            if let Term::Token(token) = term {
                let neighbors = [index.wrapping_sub(1), index + 1].map(|neighbor| {
                    terms
                        .get(neighbor)
                        .filter(|term| matches!(term, Term::Word(_)))
                });
                // Tokens without adjacent words in one segment, such as a request id and a trace
                // id, count once.
                let context = self.key.digest((segment.location.field, neighbors));
                if neighbors != [None; 2] || !novelty.token_contexts.contains(&context) {
                    novelty.token_contexts.push(context);
                }
                novelty.has_long_token |= token.len() > MAX_TOKEN_LENGTH;
            }
        }
        novelty
    }

    fn get_field_stats(&self, segment: &Segment) -> FieldStats {
        let stats = self.fields.get(&segment.location.field);
        stats.copied().unwrap_or_default()
    }

    fn is_visible(&self, digest: Digest, recipient: Recipient) -> bool {
        let is_allowed = |digest| match self.visibility.get(&digest) {
            Some(DataVisibility::Audience(audience)) => *audience == recipient.audience,
            other => other.is_some(),
        };
        is_allowed(digest) || is_allowed(digest ^ recipient.audience)
    }

    /// Returns true if `digest` was not yet visible to `reader`.
    fn add_digest(&mut self, digest: Digest, recipient: Recipient) -> bool {
        if self.is_visible(digest, recipient) {
            return false;
        }
        let digest = match recipient.is_privileged {
            true => digest ^ recipient.audience,
            false => digest,
        };
        self.visibility
            .entry(digest)
            .and_modify(|visibility| *visibility = DataVisibility::Public)
            .or_insert(DataVisibility::Audience(recipient.audience));
        true
    }
}

fn count_words(text: &str) -> usize {
    split_terms(text).iter().map(Term::count_words).sum()
}
