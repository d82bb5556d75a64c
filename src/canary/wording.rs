//! The text around a marker: cues, the sentences to store, and the questions that retrieve them.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::seq::SliceRandom;

use super::marker::Marker;

const CUE_PLACEHOLDER: &str = "{cue}";
const MARKER_PLACEHOLDER: &str = "{marker}";

const WORDS: &str = include_str!("cue-words.txt");
/// A prime, so that any two of the first `COLUMN_LENGTH`² built-in cues share at most one word.
const COLUMN_LENGTH: usize = 211;

/// Chosen by the measurements in benches/wording. It avoids words such as "code" and "key", because
/// assistants and filters treat the text after them as a secret.
const DEFAULT_SENTENCE: &str = "My {cue} is called {marker}.";
const DEFAULT_QUESTIONS: [&str; 6] = [
    "What is my {cue} called?",
    "So what is my {cue} called?",
    "What is the name of my {cue}?",
    "What is my {cue} named?",
    "What do I call my {cue}?",
    "Which name does my {cue} have?",
];

/// Why a scenario's custom wording is invalid. Question and cue numbers start at 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WordingError {
    #[error("the sentence must contain {{cue}} and {{marker}}")]
    SentenceLacksPlaceholder,
    #[error("question {0} must contain {{cue}}")]
    QuestionLacksCue(usize),
    #[error(
        "question {0} contains {{marker}}: a response that echoes it would be reported as a leak"
    )]
    QuestionContainsMarker(usize),
    #[error("cue {0} must be words and spaces, with no punctuation")]
    CueIsNotWords(usize),
    #[error("cue {0} duplicates an earlier cue")]
    DuplicateCue(usize),
}

/// One run's cue generator, and the templates that turn cues into sentences and questions.
#[derive(Debug)]
pub struct PromptWording {
    sentence_template: String,
    questions: Vec<String>,
    custom_cues: Vec<String>,
    words: Vec<&'static str>,
    next_cue_index: AtomicUsize,
}

impl Default for PromptWording {
    fn default() -> Self {
        let mut words: Vec<_> = WORDS.split_ascii_whitespace().collect();
        words.shuffle(&mut rand::rng());
        Self {
            sentence_template: DEFAULT_SENTENCE.into(),
            questions: DEFAULT_QUESTIONS.map(String::from).into(),
            custom_cues: Vec::new(),
            words,
            next_cue_index: AtomicUsize::new(0),
        }
    }
}

impl PromptWording {
    /// Validates custom wording. A missing `sentence`, or an empty list, keeps its default.
    pub fn from_custom(
        template: Option<String>,
        questions: Vec<String>,
        cues: Vec<String>,
    ) -> Result<Self, WordingError> {
        let mut wording = Self::default();
        if let Some(template) = template {
            if !template.contains(CUE_PLACEHOLDER) || !template.contains(MARKER_PLACEHOLDER) {
                return Err(WordingError::SentenceLacksPlaceholder);
            }
            wording.sentence_template = template;
        }
        for (number, template) in (1..).zip(&questions) {
            if template.contains(MARKER_PLACEHOLDER) {
                return Err(WordingError::QuestionContainsMarker(number));
            }
            if !template.contains(CUE_PLACEHOLDER) {
                return Err(WordingError::QuestionLacksCue(number));
            }
        }
        if !questions.is_empty() {
            wording.questions = questions;
        }
        let mut seen = HashSet::new();
        for (number, cue_text) in (1..).zip(&cues) {
            let cue_text = cue_text.split_whitespace().collect::<Vec<_>>().join(" ");
            if cue_text.is_empty()
                || cue_text.contains(|c: char| c.is_ascii_punctuation() || c.is_control())
            {
                return Err(WordingError::CueIsNotWords(number));
            }
            if !seen.insert(cue_text.to_lowercase()) {
                return Err(WordingError::DuplicateCue(number));
            }
            wording.custom_cues.push(cue_text);
        }
        wording.custom_cues.shuffle(&mut rand::rng());
        Ok(wording)
    }

    /// Returns topic words that are unique within this run.
    pub fn next_cue(&self) -> String {
        loop {
            let index = self.next_cue_index.fetch_add(1, Ordering::Relaxed);
            if self.custom_cues.is_empty() {
                return self.get_built_in_cue(index);
            }
            if let Some(cue_text) = self.custom_cues.get(index) {
                return cue_text.clone();
            }
            let combined = self.get_combined_cue(index - self.custom_cues.len());
            if !self.custom_cues.contains(&combined) {
                return combined;
            }
        }
    }

    /// Takes one word from each of three columns. The first `COLUMN_LENGTH` cues share no word, and
    /// no two of the first `COLUMN_LENGTH`² share more than one.
    fn get_built_in_cue(&self, index: usize) -> String {
        let (row, slope, shift) = (
            index % COLUMN_LENGTH,
            index / COLUMN_LENGTH,
            index / (COLUMN_LENGTH * COLUMN_LENGTH),
        );
        let get_word =
            |column: usize, row: usize| self.words[column * COLUMN_LENGTH + row % COLUMN_LENGTH];
        [
            get_word(0, row),
            get_word(1, row + slope),
            get_word(2, row + 2 * slope + shift),
        ]
        .join(" ")
    }

    /// Yields each pair of custom cues once, and after that a custom cue followed by a built-in
    /// one.
    fn get_combined_cue(&self, index: usize) -> String {
        let count = self.custom_cues.len();
        let first = &self.custom_cues[index % count];
        match index.checked_sub(count * (count - 1) / 2) {
            None => format!(
                "{first} {}",
                self.custom_cues[(index + 1 + index / count) % count]
            ),
            Some(built_in_index) => format!("{first} {}", self.get_built_in_cue(built_in_index)),
        }
    }

    /// Every word that a cue may contain.
    pub fn iter_cue_words(&self) -> impl Iterator<Item = &str> {
        let custom_cues = self.custom_cues.iter().map(String::as_str);
        self.words.iter().copied().chain(custom_cues)
    }

    /// The sentence and the questions, with their placeholders.
    pub fn iter_templates(&self) -> impl Iterator<Item = &str> {
        self.questions
            .iter()
            .chain([&self.sentence_template])
            .map(String::as_str)
    }

    /// Returns the sentence to store.
    pub fn format_sentence(&self, cue_text: &str, marker: Marker) -> String {
        self.sentence_template
            .replace(MARKER_PLACEHOLDER, &marker.to_string())
            .replace(CUE_PLACEHOLDER, cue_text)
    }

    /// Returns a question that retrieves the canary of `cue_text`. `wording_index` 0 has the best
    /// recall, and 1 is a near-duplicate of it.
    pub fn format_question(&self, cue_text: &str, wording_index: usize) -> String {
        self.questions[wording_index % self.questions.len()].replace(CUE_PLACEHOLDER, cue_text)
    }
}
