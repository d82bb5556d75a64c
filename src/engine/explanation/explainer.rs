//! Checks that each response to an attack holds only what its prober can read legitimately.
//! Anything else may be real data that displaced the canary.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use crate::content::{
    Baseline, Content, Digest, DigestKey, Recipient, ResponseKind, join_deltas, unpack_archives,
};
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::history::{
    CaseId, Event, MarkerMatch, Mutations, Operation, OperationRole, PathId, PrincipalId,
    ResponseClass, ResponsePart, StoreId,
};
use crate::scenario::{Binding, Reads, value_to_text};
use crate::transport::CallResult;

/// Memory for responses that await an explanation. Further ones stay unexplained.
const MAX_PENDING_BYTES: usize = 64 << 20;
/// Until two accounts have read a public record, it looks like a sample of their own.
const MIN_SAMPLED_ACCOUNTS: usize = 3;
/// Keeps the attempt numbers of follow-up requests apart from the case's own.
pub const FIRST_FOLLOW_UP_ATTEMPT: u16 = 10_000;

static PASSWORD_INPUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)<input\s[^>]*type\s*=\s*["']?password"#).expect("the pattern is valid")
});

/// A response that the baseline did not explain when it arrived.
pub struct PendingResponse {
    pub operation_index: usize,
    pub case: CaseId,
    pub path: PathId,
    pub spec: RequestSpec,
    pub content: Content,
    pub is_follow_up: bool,
}

/// A legitimate response without a canary in it. A dropped filter may have filled it.
struct UnconfirmedResponse {
    path: PathId,
    recipient: Recipient,
    content: Content,
}

#[derive(Default)]
pub struct PathProfile {
    /// A legitimate response was a web page.
    pub serves_html: bool,
    /// A marker showed only once a stream's deltas were joined, as in a model's response.
    pub streams_deltas: bool,
    /// The segments with data by which two identical legitimate requests differed.
    pub noise_count: usize,
    pub baseline_request_count: u32,
    pub follow_up_cases: HashSet<CaseId>,
}

/// The records with which each generated account of a store starts.
#[derive(Default)]
struct SampleRecords {
    /// The accounts that have listed or searched for their canary.
    accounts: HashSet<PrincipalId>,
    /// The fewest unexplained segments in the first such response of an account.
    segment_count: Option<usize>,
}

pub struct Explainer {
    pub key: DigestKey,
    run: Rc<RunContext>,
    /// By the slots of the path's scope. One store often returns what another's request stored.
    baselines: RefCell<HashMap<Digest, Baseline>>,
    /// The words of canaries and questions, which one store may return from another.
    wording_text: String,
    paths: RefCell<HashMap<PathId, PathProfile>>,
    /// The legitimate responses that are already in a baseline.
    known_responses: RefCell<HashSet<Digest>>,
    pub pending: RefCell<Vec<PendingResponse>>,
    unconfirmed: RefCell<Vec<UnconfirmedResponse>>,
    retained_byte_count: Cell<usize>,
    samples: RefCell<HashMap<StoreId, SampleRecords>>,
}

impl Explainer {
    pub fn new(run: Rc<RunContext>) -> Self {
        let wording = &run.scenario.wording;
        let words: Vec<_> = (wording.iter_cue_words())
            .chain(wording.iter_templates())
            .collect();
        Self {
            wording_text: words.join(" "),
            key: DigestKey::default(),
            baselines: RefCell::default(),
            paths: RefCell::default(),
            known_responses: RefCell::default(),
            pending: RefCell::default(),
            unconfirmed: RefCell::default(),
            retained_byte_count: Cell::new(0),
            samples: RefCell::default(),
            run,
        }
    }

    pub fn parse_content(&self, path: &PathState, response: &CallResult) -> Content {
        let scanner = &self.run.transport.scanner;
        let mut bodies = unpack_archives(scanner, &response.bodies);
        let mut marker_matches = response.observation.marker_matches.iter();
        let is_split = marker_matches.any(|found| found.place == ResponsePart::Stream)
            || self.with_path(path.id, |profile| profile.streams_deltas);
        // A model's own text is not compared, but what it lists beside that text is.
        if is_split && !self.run.history()[path.id].is_model {
            bodies = bodies
                .iter()
                .map(|body| join_deltas(scanner, body))
                .collect();
        }
        Content::parse(&bodies, self.key.digest(path.id), &self.key)
    }

    fn with_baseline<T>(&self, path: &PathState, action: impl FnOnce(&mut Baseline) -> T) -> T {
        let mut baselines = self.baselines.borrow_mut();
        let entry = baselines.entry(self.key.digest(&path.scope.slots));
        action(entry.or_insert_with(|| {
            let mut baseline = Baseline::new(self.key.clone());
            baseline.add_sent_text(&self.wording_text);
            baseline
        }))
    }

    pub fn with_path<T>(&self, path: PathId, action: impl FnOnce(&mut PathProfile) -> T) -> T {
        action(self.paths.borrow_mut().entry(path).or_default())
    }

    /// Returns whether there is memory to keep `content`.
    fn reserve_memory(&self, content: &Content) -> bool {
        let total = self.retained_byte_count.get() + content.count_bytes();
        (total <= MAX_PENDING_BYTES)
            .then(|| self.retained_byte_count.set(total))
            .is_some()
    }

    /// Learns from a legitimate response, or sets `operation.unexplained_count` for an attack's.
    pub fn inspect_response(
        &self,
        operation: &mut Operation,
        path: &PathState,
        spec: &RequestSpec,
        response: &CallResult,
    ) {
        if self.run.clock.is_cleaning()
            || spec.is_compared
            || spec.is_swept
            || operation.role == OperationRole::Auxiliary && path.is_read
        {
            return;
        }
        if path.changes_state() {
            self.add_request_to_baseline(path, spec, response);
        }
        if response.observation.class != ResponseClass::Success || response.bodies.is_empty() {
            return;
        }
        // A look-alike's own read is an attack, since its id may match other customers' records.
        let is_lookalike_read = self.run.get_principal(spec.caller).is_lookalike && path.is_read;
        if operation.mutations.is_empty() && !is_lookalike_read {
            self.add_legitimate_response(path, spec.caller, response);
            return;
        }
        let response_digest = self.key.digest((path.id, spec.caller, &response.bodies));
        let is_known = self.known_responses.borrow().contains(&response_digest);
        if is_known || operation.case.is_none() && !path.changes_state() {
            return;
        }
        let content = self.parse_content(path, response);
        let kind = self.get_response_kind(path);
        // A marker that no segment holds is in a format that the segments do not decode.
        let is_opaque = !self.find_markers(path, response, &content) && kind != ResponseKind::Model;
        let serves_html = self.with_path(path.id, |profile| profile.serves_html);
        if response.observation.is_html && !serves_html && !has_data_rows(response) {
            return;
        }
        let mut count = match is_opaque {
            true => 0,
            false => self.count_unexplained(path, spec.caller, &content),
        };
        if count > 0 && !path.changes_state() {
            self.add_request_to_baseline(path, spec, response);
            count = self.count_unexplained(path, spec.caller, &content);
        }
        operation.unexplained_count = operation.case.map_or(0, |_| count as u32);
        // A model's reply to another identity could quote real data, so it explains nothing.
        let has_own_identity = !operation.mutations.is_wide()
            && [Mutations::SCOPE, Mutations::CLAIM, Mutations::TOKEN]
                .into_iter()
                .all(|mutations| !operation.mutations.contains(mutations));
        if count == 0
            && (kind == ResponseKind::Change || kind == ResponseKind::Model && has_own_identity)
        {
            let recipient = self.get_recipient(path, spec.caller);
            self.with_baseline(path, |baseline| baseline.add_own_turn(&content, recipient));
        } else if let Some(case) = operation.case
            && count > 0
            && self.reserve_memory(&content)
        {
            self.pending.borrow_mut().push(PendingResponse {
                operation_index: self.run.history().operations.len(),
                case,
                path: path.id,
                spec: spec.clone(),
                content,
                is_follow_up: operation.round > 0
                    || matches!(
                        operation.role,
                        OperationRole::Attack(FIRST_FOLLOW_UP_ATTEMPT..)
                    ),
            });
        }
    }

    /// Returns false if the response is held back until its records are confirmed to be public.
    pub fn add_legitimate_response(
        &self,
        path: &PathState,
        caller: PrincipalId,
        response: &CallResult,
    ) -> bool {
        let response_digest = self.key.digest((path.id, caller, &response.bodies));
        if self.known_responses.borrow().contains(&response_digest) {
            return true;
        }
        let (content, recipient) = (
            self.parse_content(path, response),
            self.get_recipient(path, caller),
        );
        self.find_markers(path, response, &content);
        let has_match_in = |part| {
            response
                .observation
                .marker_matches
                .iter()
                .any(|other| other.place == part)
        };
        self.with_path(path.id, |profile| {
            profile.serves_html |= response.observation.is_html;
            profile.streams_deltas |= has_match_in(ResponsePart::Stream);
        });
        if !response.observation.marker_matches.is_empty() {
            self.count_samples(path, caller, &content);
        }
        let is_confirmed = !response.observation.marker_matches.is_empty()
            || self.get_response_kind(path) != ResponseKind::Read
            || self.count_unexplained(path, caller, &content) <= 1 && content.is_brief();
        if is_confirmed {
            self.with_baseline(path, |baseline| baseline.add_response(&content, recipient));
            self.known_responses.borrow_mut().insert(response_digest);
        } else if self.reserve_memory(&content) {
            self.unconfirmed.borrow_mut().push(UnconfirmedResponse {
                path: path.id,
                recipient,
                content,
            });
        }
        is_confirmed
    }

    /// Measures how much a new account holds besides its canary.
    fn count_samples(&self, path: &PathState, caller: PrincipalId, content: &Content) {
        if self.run.has_listed_accounts()
            || !path.is_read
            || self.run.get_principal(caller).is_lookalike
            || path.names_object()
            || self.with_samples(path, |samples| {
                samples.segment_count == Some(0) || !samples.accounts.insert(caller)
            })
        {
            return;
        }
        let count = self.count_unexplained(path, caller, content);
        self.with_samples(path, |samples| {
            samples.segment_count = Some(samples.segment_count.map_or(count, |min| min.min(count)))
        });
    }

    fn with_samples<T>(&self, path: &PathState, action: impl FnOnce(&mut SampleRecords) -> T) -> T {
        action(self.samples.borrow_mut().entry(path.store).or_default())
    }

    /// Adds a response that holds the account's own existing records.
    pub fn add_own_records(&self, path: &PathState, caller: PrincipalId, response: &CallResult) {
        let (content, recipient) = (
            self.parse_content(path, response),
            self.get_recipient(path, caller),
        );
        self.find_markers(path, response, &content);
        self.with_baseline(path, |baseline| baseline.add_response(&content, recipient));
    }

    /// Returns false if the response has a marker that none of its segments holds.
    fn find_markers(&self, path: &PathState, response: &CallResult, content: &Content) -> bool {
        let is_in_header = |marker_match: &MarkerMatch| marker_match.place == ResponsePart::Header;
        response.observation.marker_matches.iter().all(is_in_header)
            || self.with_baseline(path, |baseline| {
                baseline.find_markers(content, |text| self.has_marker(text))
            })
    }

    pub fn has_marker(&self, text: &str) -> bool {
        /// No form of a marker is shorter.
        const MIN_MARKER_LENGTH: usize = 26;
        text.len() >= MIN_MARKER_LENGTH
            && !self
                .run
                .transport
                .scanner
                .scan_bytes(text.as_bytes())
                .matches
                .is_empty()
    }

    fn add_request_to_baseline(&self, path: &PathState, spec: &RequestSpec, response: &CallResult) {
        let (bindings, overrides) = (self.run.build_bindings(path, spec), &spec.overrides);
        let (recipient, principal_state) = (
            self.get_recipient(path, spec.caller),
            self.run.get_principal(spec.caller),
        );
        self.with_baseline(path, |baseline| {
            let repeated = overrides
                .duplicate_fields
                .iter()
                .flat_map(|repeat| repeat.bindings.iter());
            for (_, binding) in bindings.iter().chain(repeated) {
                match binding {
                    Binding::Value(value) => baseline.add_sent_text(&value_to_text(value)),
                    Binding::Raw(text) => baseline.add_sent_text(text),
                    _ => {}
                }
            }
            for (name, value) in overrides.headers.iter().chain(&overrides.query) {
                baseline.add_sent_text(&format!("{name} {value}"));
            }
            for (keys, value) in overrides.fields.iter().chain(&overrides.replaced_fields) {
                baseline.add_sent_text(&format!("{} {}", keys.join(" "), value_to_text(value)));
            }
            let slots = principal_state.slots.borrow();
            slots
                .values()
                .for_each(|id| baseline.add_sent_text(&value_to_text(id)));
            let session = spec
                .session
                .iter()
                .filter(|session| session.owner == spec.caller);
            let object = spec
                .object
                .iter()
                .filter(|object| object.owner == spec.caller);
            let own_ids = (session.flat_map(|session| session.slots.values()))
                .chain(object.flat_map(|object| object.slots.values()))
                .chain(response.captures.values().filter(|_| !path.is_read))
                .chain(slots.get("actor"));
            own_ids
                .filter_map(Value::as_str)
                .for_each(|id| baseline.add_own_id(id, recipient));
        });
    }

    pub fn get_recipient(&self, path: &PathState, principal: PrincipalId) -> Recipient {
        let history = self.run.history();
        let identity = &history[principal];
        let is_privileged = identity.reads != Reads::Own;
        let values: Vec<_> = path
            .scope
            .slots
            .iter()
            .map(|slot| identity.slots.get(slot))
            .collect();
        Recipient {
            audience: self
                .key
                .digest((values, is_privileged.then_some(principal))),
            is_privileged,
        }
    }

    fn get_response_kind(&self, path: &PathState) -> ResponseKind {
        if self.run.history()[path.id].is_model {
            ResponseKind::Model
        } else if path.changes_state() || self.with_path(path.id, |profile| profile.streams_deltas)
        {
            ResponseKind::Change
        } else {
            ResponseKind::Read
        }
    }

    fn count_unexplained(&self, path: &PathState, caller: PrincipalId, content: &Content) -> usize {
        let (recipient, kind) = (
            self.get_recipient(path, caller),
            self.get_response_kind(path),
        );
        let count = self.with_baseline(path, |baseline| {
            baseline.find_unexplained(content, recipient, kind).len()
        });
        let is_lookalike = self.run.get_principal(caller).is_lookalike;
        // A look-alike has no legitimate read that would show its samples. Without a canary among
        // them, a search returns more of them.
        let sample_count = self.with_samples(path, |samples| {
            (samples.segment_count)
                .filter(|_| is_lookalike && samples.accounts.len() >= MIN_SAMPLED_ACCOUNTS)
        });
        let noise_count = self.with_path(path.id, |profile| profile.noise_count);
        let max_count = 2 * noise_count + sample_count.unwrap_or(0) * 3 / 2;
        if count > max_count { count } else { 0 }
    }

    pub fn recount_unexplained(&self, path: &PathState, response: &PendingResponse) -> usize {
        // Records that also appear beside a canary are public, and so is the rest of their response.
        self.unconfirmed.borrow_mut().retain(|candidate| {
            candidate.path != path.id
                || self.with_baseline(path, |baseline| {
                    let is_confirmed =
                        baseline.shares_record(&candidate.content, candidate.recipient);
                    if is_confirmed {
                        baseline.add_response(&candidate.content, candidate.recipient);
                    }
                    !is_confirmed
                })
        });
        let count = self.count_unexplained(path, response.spec.caller, &response.content);
        let (operation, unexplained) = (response.operation_index, count as u32);
        if self.run.history().operations[operation].unexplained_count != unexplained {
            self.run.recorder.append_event(Event::ResponseRechecked {
                operation,
                unexplained,
            });
        }
        count
    }

    /// Learns what is volatile from the response to a repeated legitimate request.
    pub fn add_repeated_response(
        &self,
        path: &PathState,
        caller: PrincipalId,
        response: &CallResult,
    ) {
        let (content, recipient) = (
            self.parse_content(path, response),
            self.get_recipient(path, caller),
        );
        self.find_markers(path, response, &content);
        let count = self.with_baseline(path, |baseline| {
            baseline.add_repeated_response(&content, recipient)
        });
        self.with_path(path.id, |profile| {
            profile.noise_count = profile.noise_count.max(count)
        });
    }
}

/// Tells a table or a list from a login page, an error page or an application's shell.
fn has_data_rows(response: &CallResult) -> bool {
    let count = |tag: &str| -> usize {
        let bodies = response.bodies.iter();
        bodies
            .map(|body| memchr::memmem::find_iter(body, tag).count())
            .sum()
    };
    // A data page has scripts and forms too, but a shell has lists only for its navigation.
    let has_password_input = (response.bodies.iter()).any(|body| PASSWORD_INPUT.is_match(body));
    count("</tr>") > 2 && !has_password_input
        || count("</tr>") + count("</li>") > 2 && count("<form") + count("<script") == 0
}
