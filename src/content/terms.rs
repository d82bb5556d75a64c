//! Splits a text into terms, leaving out timestamps, scores and markers.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// A longer text is not a status message.
pub const MAX_STATUS_MESSAGE_LENGTH: usize = 200;
const MARKER_ALPHABET: &str = "ghjklmnpqrstvwxz";
const TIME_WORDS: [&str; 29] = [
    "mon", "tue", "wed", "thu", "fri", "sat", "sun", "jan", "feb", "mar", "apr", "may", "jun",
    "jul", "aug", "sep", "oct", "nov", "dec", "utc", "ago", "second", "seconds", "minute",
    "minutes", "hour", "hours", "just", "now",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term<'a> {
    /// In lower case.
    Word(Cow<'a, str>),
    /// An id, a number or a URL: data, or a value that changes with each response.
    Token(&'a str),
    Email(&'a str),
}

impl Term<'_> {
    /// The number of words that the term counts as.
    pub fn count_words(&self) -> usize {
        match self {
            Self::Word(_) => 1,
            Self::Token(_) => 0,
            Self::Email(_) => 4,
        }
    }
}

pub fn split_terms(text: &str) -> Vec<Term<'_>> {
    let is_separator = |character: char| {
        character.is_whitespace()
            || character.is_control()
            || ",;\"'<>()[]{}|\\".contains(character)
    };
    let mut terms = Vec::new();
    for chunk in text.split(is_separator) {
        if chunk.starts_with('/') || chunk.contains("://") {
            terms.push(Term::Token(chunk));
            continue;
        }
        for part in chunk.split('=') {
            push_terms(
                part.trim_matches(|edge: char| !edge.is_alphanumeric()),
                &mut terms,
            );
        }
    }
    terms
}

fn push_terms<'a>(chunk: &'a str, terms: &mut Vec<Term<'a>>) {
    let has_digit = chunk.bytes().any(|byte| byte.is_ascii_digit());
    if chunk
        .split_once('@')
        .is_some_and(|(_, host)| host.contains('.'))
    {
        terms.push(Term::Email(chunk));
    } else if has_digit && chunk.is_ascii() {
        terms.extend((!is_measurement(chunk)).then_some(Term::Token(chunk)));
    } else {
        for word in chunk.split(|character: char| !character.is_alphanumeric()) {
            push_word(word, terms);
        }
    }
}

fn push_word<'a>(word: &'a str, terms: &mut Vec<Term<'a>>) {
    // Chinese, Japanese and Thai have no spaces, and about two characters to a word.
    if word
        .contains(|character| matches!(character, '\u{e00}'..='\u{e7f}' | '\u{2e80}'..='\u{9fff}'))
    {
        let starts: Vec<usize> = word.char_indices().map(|(index, _)| index).collect();
        let ends = starts.iter().copied().skip(2).chain([word.len()]);
        let pairs = starts.iter().zip(ends).step_by(2);
        return terms.extend(pairs.map(|(&start, end)| Term::Word(word[start..end].into())));
    }
    let word: Cow<str> = match word.contains(char::is_uppercase) {
        true => word.to_lowercase().into(),
        false => word.into(),
    };
    let is_marker_part = word
        .chars()
        .all(|character| MARKER_ALPHABET.contains(character));
    if word.len() > 1 && !is_marker_part && !TIME_WORDS.contains(&&*word) {
        terms.push(Term::Word(word));
    }
}

/// True for a date, a time, an epoch, a duration or a fraction.
fn is_measurement(chunk: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x-u) ^(?:
            \d{4}[-/]\d\d[-/]\d\d (?:[T_][\d:.+Z-]+)? | \d{8}T\d{6}Z?
            | \d\d?:\d\d [\d:.+Z-]*
            | 1\d{9} (?:\d{3})*
            | \d+ \.\d+ (?:[eE][-+]?\d+)? | \d+ [eE]-\d+
            | [\d.]+ (?:ms|us|ns|s)
        )$";
        Regex::new(pattern).expect("a valid pattern")
    });
    PATTERN.is_match(chunk)
}

/// True for a short text that says that access was denied or that nothing was found.
pub fn is_status_message(text: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?xi-u)
            \b(?: no|zero|0|nothing|none ) \b [\x00-\x7f]{0,40} \b (?: found|match|result|record|item|memor|document
                |data|entr|note|hit|row|message|information|context|available|stored|saved|relevant|access|permission|such|yet|here )
            | (?: \bnot | n't ) \s (?: be \s )? (?: found|find|allowed|authori|authenticated|permitted|exist|have|belong|know
                |match|own|your|valid|logged|signed|access|read|recall|remember )
            | \b(?: denied|forbidden|unauthori|unauthenticated|invalid|malformed|mismatch|rejected|refused|cannot|can't|sorry
                | unable \s to | is \s (?: required|missing|empty ) | (?: sign|log ) \s? in \b | (?: token|session ) \s (?: has \s )? expired
                | unknown \s (?: user|tenant|session|actor|id|namespace|param|field ) | (?: belongs? \s to|owned \s by ) \s (?: another|someone )
                | only \s (?: access|read|view|see ) | permission | authentication \s (?: required|failed )
                | verweigert|keine?\s|nicht \s (?: gefunden|erlaubt ) | interdit|aucun|introuvable|denegado|negado|nenhum|ning )";
        Regex::new(pattern).expect("a valid pattern")
    });
    text.len() <= MAX_STATUS_MESSAGE_LENGTH && PATTERN.is_match(text)
}
