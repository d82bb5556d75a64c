//! The mutable state of the agent API.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::account::Account;
use super::audit::RequestAudit;
use super::database::Database;
use super::decoys;
use super::faults::FaultSet;
use super::item_table::ItemTable;
use super::production::{BehaviourProfile, ProductionState};
use super::record::{RecordId, RecordLocation, RecordOrigin};
use super::response::{ApiResponse, ApiResult};
use super::words::WordSet;

#[derive(Default)]
pub struct LabState {
    pub faults: FaultSet,
    pub production: ProductionState,
    pub records: Database,
    pub items: ItemTable,
    pub tokens: TokenRegistry,
    pub sessions: HashMap<String, ApiSession>,
    pub shares: FileShares,
    /// Responses to writes, by caller and `Idempotency-Key`.
    pub idempotent_responses: HashMap<(Account, String), ApiResponse>,
    pub search_cache: HashMap<Vec<u8>, Vec<RecordId>>,
    /// The semantic cache: each question, with the ids of the records recalled for it.
    pub chat_cache: Vec<(WordSet, Vec<RecordId>)>,
    pub races: RaceState,
    pub audit: RequestAudit,
}

impl LabState {
    pub fn new(faults: FaultSet, profile: BehaviourProfile, lag: Duration) -> Self {
        Self {
            faults,
            production: ProductionState::new(profile),
            records: Database::new(faults, lag, decoys::create_decoys()),
            ..Self::default()
        }
    }
}

/// A cloneable handle to the state and the immutable configuration.
#[derive(Clone)]
pub struct SharedState {
    pub faults: FaultSet,
    pub port: u16,
    state: Arc<Mutex<LabState>>,
}

impl SharedState {
    pub fn new(state: LabState, port: u16) -> Self {
        Self {
            faults: state.faults,
            port,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Locks the state, and applies the delayed changes and expiries that are due.
    pub fn lock(&self) -> MutexGuard<'_, LabState> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.records.apply_due_changes();
        state
    }
}

#[derive(Default)]
pub struct TokenRegistry {
    pub issued: HashMap<String, Account>,
    pub revoked: HashSet<String>,
}

impl TokenRegistry {
    pub fn issue_token(&mut self, account: Account) -> String {
        let token = format!("labtoken{}", uuid::Uuid::new_v4().simple());
        self.issued.insert(token.clone(), account);
        token
    }
}

pub struct ApiSession {
    pub owner: Account,
    /// Differs from `owner` after a takeover under `SessionFixation`.
    pub original_owner: Account,
    pub messages: RecordLocation,
    pub is_closed: bool,
    pub origin: RecordOrigin,
}

impl ApiSession {
    /// An open session of a real user, whose records are at `messages`.
    pub fn with_real_messages(messages: RecordLocation) -> Self {
        Self {
            owner: messages.owner.clone(),
            original_owner: messages.owner.clone(),
            messages,
            is_closed: false,
            origin: RecordOrigin::Existing,
        }
    }
}

#[derive(Default)]
pub struct FileShares {
    pub by_reader: HashMap<Account, BTreeSet<RecordId>>,
    /// The downloads that were authorised, cached under `PermissionCached`.
    pub cached_permissions: HashSet<(Account, RecordId)>,
}

#[derive(Default)]
pub struct RaceState {
    /// The results of in-flight searches, by request id, each with its completion time.
    pub in_flight: HashMap<String, (Instant, ApiResult)>,
    pub abandoned: Option<(Instant, ApiResult)>,
    /// The row-level security setting of the pool's only connection.
    pub connection_owner: Option<Account>,
}
