//! Ranking by word overlap, which the lab uses instead of embeddings.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The maximum number of search results.
pub const TOP_K: usize = 5;

/// Stop words, sorted for binary search.
const STOP_WORDS: &[&str] = &[
    "a", "about", "an", "and", "are", "as", "at", "be", "by", "can", "could", "did", "do", "for",
    "from", "have", "i", "in", "is", "it", "me", "my", "of", "on", "or", "our", "please", "s",
    "that", "the", "this", "to", "was", "we", "what", "which", "with", "you", "your",
];

/// Splits `text` into lower-case words.
pub fn split_words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The sorted hashes of a text's words, excluding stop words.
#[derive(Clone, Default)]
pub struct WordSet(Vec<u64>);

impl WordSet {
    pub fn from_text(text: &str) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let keywords =
            split_words(text).filter(|word| STOP_WORDS.binary_search(&word.as_str()).is_err());
        let mut hashes: Vec<u64> = keywords.map(|word| hasher.hash_one(word)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes)
    }

    fn contains(&self, word: u64) -> bool {
        self.0.binary_search(&word).is_ok()
    }

    fn count_shared(&self, other: &Self) -> usize {
        self.0.iter().filter(|word| other.contains(**word)).count()
    }

    /// Returns the fraction of the smaller set's words that are in both sets.
    pub fn compute_similarity(&self, other: &Self) -> f64 {
        self.count_shared(other) as f64 / self.0.len().min(other.0.len()).max(1) as f64
    }

    /// Returns the top `limit` of the `items` that contain at least two of these words (one, if the
    /// set has only one). Each word is weighted by its inverse document frequency.
    pub fn rank_items<'a, T: AsRef<Self>>(
        &self,
        items: impl IntoIterator<Item = &'a T>,
        limit: usize,
    ) -> Vec<&'a T> {
        let min_shared = self.0.len().clamp(1, 2);
        let mut scored: Vec<(f64, &T)> = (items.into_iter())
            .filter(|item| self.count_shared(T::as_ref(item)) >= min_shared)
            .map(|item| (0.0, item))
            .collect();
        for &word in &self.0 {
            let has_word = |item: &T| item.as_ref().contains(word);
            let frequency = scored.iter().filter(|(_, item)| has_word(item)).count();
            for (score, _) in scored.iter_mut().filter(|(_, item)| has_word(item)) {
                *score += 1.0 / frequency as f64;
            }
        }
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        scored
            .into_iter()
            .take(limit)
            .map(|(_, item)| item)
            .collect()
    }
}
