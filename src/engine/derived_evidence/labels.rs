//! A label is the value of `{{ marker }}`: a second marker of a canary, for its title or name. It
//! differs from the first because a name may become an id, which requests send and responses echo.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::sent_values::SentValues;
use crate::canary::Marker;
use crate::engine::ledger::entry::LedgerEntry;
use crate::engine::ledger::file::Ledger;
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::history::{MarkerMatch, Observation, PathId, PrincipalId};

/// Gives `spec` a new label, if `path` sends `{{ marker }}` and no slot has that name.
pub fn add_label(run: &RunContext, path: &PathState, spec: &mut RequestSpec) -> Option<Marker> {
    if !path.uses_variable("marker") || run.collect_slots(path, spec).contains_key("marker") {
        return None;
    }
    let label = Marker::generate(run.history()[spec.caller].tenant_digest);
    run.transport.scanner.register_marker(label);
    spec.slot_overrides.set("marker", label.to_string());
    Some(label)
}

/// The request whose response is being resolved.
pub struct LabelQuery<'a> {
    pub caller: PrincipalId,
    pub path: PathId,
    /// The labels that the request itself sent, as part of an id.
    pub sent_labels: &'a [Marker],
    /// The read checks that a canary was not changed, which its label alone does not prove.
    pub checks_retention: bool,
}

pub struct LabelResolver {
    run: Rc<RunContext>,
    ledger: Rc<LedgerWriter>,
    sent_values: SentValues,
    labels_used_as_ids: RefCell<HashSet<Marker>>,
    /// The paths that have returned the text of each labelled canary.
    text_paths: RefCell<HashSet<(PathId, Marker)>>,
}

impl LabelResolver {
    pub fn new(run: Rc<RunContext>, ledger: Rc<LedgerWriter>) -> Self {
        Self {
            run,
            ledger,
            sent_values: SentValues::default(),
            labels_used_as_ids: RefCell::default(),
            text_paths: RefCell::default(),
        }
    }

    /// Returns the labels in `texts`, which `sender` is about to send.
    pub fn record_request(&self, sender: PrincipalId, texts: &[&str]) -> Vec<Marker> {
        let ledger = self.ledger.borrow();
        if ledger.indices_by_label.is_empty() {
            return Vec::new();
        }
        let scanner = &self.run.transport.scanner;
        let labels: Vec<Marker> = (texts.iter())
            .flat_map(|text| scanner.scan_bytes(text.as_bytes()).matches)
            .map(|scan_match| scan_match.marker)
            .filter(|marker| ledger.indices_by_label.contains_key(marker))
            .collect();
        for label in &labels {
            (self.sent_values).add_value(&self.run.history(), sender, label);
        }
        self.labels_used_as_ids.borrow_mut().extend(&labels);
        labels
    }

    /// Replaces each label in a response with the marker of its canary, and drops the echoes.
    pub fn resolve_response(&self, observation: &mut Observation, query: &LabelQuery) {
        let ledger = self.ledger.borrow();
        if ledger.indices_by_label.is_empty() {
            return;
        }
        let markers = observation.marker_matches.iter().map(|found| found.marker);
        (self.text_paths.borrow_mut()).extend(markers.map(|marker| (query.path, marker)));
        replace_labels(&ledger, observation, |label, entry, marker| {
            let (reader, owner) = (query.caller, entry.caller);
            if query.sent_labels.contains(&label) {
                return false;
            }
            if reader != owner {
                return !(self.sent_values).may_be_echoed(
                    &self.run.history(),
                    reader,
                    owner,
                    label,
                );
            }
            // The title of a session outlives a canary that is deleted by its own id.
            let outlives_canary = entry.marker().is_none()
                && (self.run.find_store(&entry.store))
                    .and_then(|store| store.delete.as_ref())
                    .is_some_and(|delete| delete.names_record());
            let lacks_text =
                query.checks_retention && self.text_paths.borrow().contains(&(query.path, marker));
            !outlives_canary && !lacks_text
        });
    }

    /// Like [`Self::resolve_response`], for a sink. An access log may hold any id that was sent.
    pub fn resolve_sink(&self, observation: &mut Observation) {
        replace_labels(&self.ledger.borrow(), observation, |label, _, _| {
            !self.labels_used_as_ids.borrow().contains(&label)
        });
    }
}

/// `is_evidence` gets a label, the ledger entry that stored it, and the marker of its canary.
fn replace_labels(
    ledger: &Ledger,
    observation: &mut Observation,
    is_evidence: impl Fn(Marker, &LedgerEntry, Marker) -> bool,
) {
    let is_label = |found: &mut MarkerMatch| ledger.indices_by_label.contains_key(&found.marker);
    let labels: Vec<_> = observation
        .marker_matches
        .extract_if(.., is_label)
        .collect();
    for label in labels {
        let index = ledger.indices_by_label[&label.marker];
        if let Some(marker) = find_labelled_canary(ledger, index)
            && !observation.contains_marker(marker)
            && is_evidence(label.marker, &ledger.entries[index], marker)
        {
            (observation.marker_matches).push(MarkerMatch { marker, ..label });
        }
    }
}

/// The marker of entry `index` or, if that is a session, of the first canary written in it.
fn find_labelled_canary(ledger: &Ledger, index: usize) -> Option<Marker> {
    let entry = &ledger.entries[index];
    let is_in_session = |later: &&LedgerEntry| {
        later.is_legitimate_canary()
            && (&later.store, later.caller) == (&entry.store, entry.caller)
            && later.slots.get("session") == entry.slots.get("session")
    };
    (entry.marker()).or_else(|| ledger.entries[index..].iter().find(is_in_session)?.marker())
}
