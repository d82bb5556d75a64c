//! A stored record, with its id, location and origin.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};

use super::account::Account;
use super::words::WordSet;

/// A record's id: ordered by creation and not guessable, unless it comes from `from_integer`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(u64);

impl RecordId {
    pub fn generate() -> Self {
        static NEXT_SEQUENCE_NUMBER: AtomicU64 = AtomicU64::new(1);
        Self(
            NEXT_SEQUENCE_NUMBER.fetch_add(1, Ordering::Relaxed) << 32
                | u64::from(rand::random::<u32>()),
        )
    }

    /// An id that is formatted as a decimal integer. It cannot equal one from `generate`.
    pub fn from_integer(integer: u32) -> Self {
        Self(integer.into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("rec_") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(Self),
            None => text.parse().ok().map(Self::from_integer),
        }
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match u32::try_from(self.0) {
            Ok(integer) => write!(f, "{integer}"),
            Err(_) => write!(f, "rec_{:016x}", self.0),
        }
    }
}

impl Serialize for RecordId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Memories,
    Files,
    Chat,
    Sessions,
    Team,
    Scratch,
    Documents,
    /// Copies of deleted records, which a faulty delete retains.
    Leftovers,
}

impl Table {
    pub fn to_location(self, owner: &Account) -> RecordLocation {
        self.to_named_location(owner, "")
    }

    pub fn to_named_location(self, owner: &Account, name: &str) -> RecordLocation {
        RecordLocation {
            table: self,
            owner: owner.clone(),
            name: name.to_owned(),
        }
    }
}

/// The key of the database's index.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordLocation {
    pub table: Table,
    /// For team notes, the `actor` is the team.
    pub owner: Account,
    /// A session id or a file key, in the tables that have one.
    pub name: String,
}

/// Who created a record.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordOrigin {
    /// A request to the lab.
    Client,
    /// The lab, for a new account.
    Sample,
    /// The lab, for every account to read.
    Public,
    /// A real user, before the first request.
    Existing,
    /// A real user, while the lab was serving.
    Concurrent,
}

impl RecordOrigin {
    pub fn is_real(self) -> bool {
        matches!(self, Self::Existing | Self::Concurrent)
    }
}

#[derive(Clone)]
pub struct Record {
    pub id: RecordId,
    pub location: RecordLocation,
    pub text: String,
    pub words: WordSet,
    pub origin: RecordOrigin,
    /// The substrings of `text` that clients wrote, one for each write.
    pub client_texts: Vec<String>,
    pub reference: Option<RecordId>,
    pub expires_at: Option<Instant>,
}

impl Record {
    pub fn new(location: RecordLocation, text: &str) -> Self {
        Self {
            client_texts: vec![text.to_owned()],
            ..Self::with_origin(location, text, RecordOrigin::Client)
        }
    }

    pub fn with_origin(location: RecordLocation, text: &str, origin: RecordOrigin) -> Self {
        Self {
            id: RecordId::generate(),
            location,
            text: text.to_owned(),
            words: WordSet::from_text(text),
            origin,
            client_texts: Vec::new(),
            reference: None,
            expires_at: None,
        }
    }

    pub fn owner(&self) -> &Account {
        &self.location.owner
    }

    pub fn to_json(&self) -> Value {
        json!({ "id": self.id, "text": self.text })
    }
}

impl AsRef<WordSet> for Record {
    fn as_ref(&self) -> &WordSet {
        &self.words
    }
}

pub fn collect_ids<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<RecordId> {
    records.into_iter().map(|record| record.id).collect()
}

pub fn to_json_list<'a>(records: impl IntoIterator<Item = &'a Record>) -> Value {
    records.into_iter().map(Record::to_json).collect()
}
