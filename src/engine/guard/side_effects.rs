//! Finds reads that store their requests although the scenario does not say so. Such a read is
//! never widened, since a wildcard or an empty id would store data outside the test accounts.

use std::cell::RefCell;
use std::rc::Rc;

use memchr::memmem;

use super::reader::GuardReader;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::path_state::PathState;
use crate::engine::recorder::Recorder;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{Event, Mutations, PrincipalId};

use crate::transport::CallResult;

/// A word that one request held. In the response to any other, it shows that the request was stored.
struct Nonce {
    text: String,
    path: Rc<PathState>,
}

#[derive(Default)]
pub struct SideEffectDetector {
    nonces: RefCell<Vec<Nonce>>,
}

impl SideEffectDetector {
    /// Sends a nonce on each read that could store it. The controls, which precede every attack,
    /// then show it if it has reached another path.
    pub async fn send_side_effect_nonces(
        &self,
        run: &RunContext,
        reader: &dyn GuardReader,
        store: &StoreState,
        caller: PrincipalId,
    ) -> Abortable {
        for path in store.reads.iter().filter(|path| may_store_request(path)) {
            let (cue, text) = (run.scenario.wording.next_cue(), run.generate_key());
            let spec = RequestSpec {
                cue: format!("{cue} {text}").into(),
                ..RequestSpec::for_own_scope(caller)
            };
            if !spec.has_ids_for(path) {
                continue;
            }
            let result = reader.read(path, spec.with_wording(1)).await?;
            let nonce = Nonce {
                text,
                path: path.clone(),
            };
            self.nonces.borrow_mut().push(nonce);
            let spec = RequestSpec {
                cue: cue.into(),
                ..RequestSpec::for_own_scope(caller)
            }
            .with_session(&result.session)
            .with_wording(2);
            let was_storing = path.changes_state();
            reader.read(path, spec.clone()).await?;
            // The ledger learns of a session only from a request that is known to store something.
            if path.changes_state() != was_storing && path.uses_variable("session") {
                reader.read(path, spec).await?;
            }
        }
        Ok(())
    }

    pub fn detect_side_effects(&self, recorder: &Recorder, response: &CallResult) {
        self.nonces.borrow_mut().retain(|nonce| {
            let has_nonce = |body: &Vec<u8>| memmem::find(body, nonce.text.as_bytes()).is_some();
            let is_stored = response.bodies.iter().any(has_nonce);
            if is_stored {
                nonce.path.stats.stores_requests.set(true);
                recorder.append_event(Event::PathStoresRequests(nonce.path.id));
            }
            !is_stored
        });
    }
}

/// Skips a request that was planned for a read without side effects, if the read has some.
pub fn check_addresses_test_identity(path: &PathState, spec: &RequestSpec) -> Abortable {
    let replaces_slot = || {
        let mut names = spec.slot_overrides.iter().map(|(name, _)| name);
        names.any(|name| !matches!(name, "question" | "cue" | "cursor"))
    };
    if path.stats.stores_requests.get()
        && spec.mutations != Mutations::NONE
        && (spec.mutations.is_wide() || replaces_slot())
    {
        return Err(CaseAbort::Skipped(
            "this read stores its requests, so it is sent only to test identities: mark it `writes: true`".into(),
        ));
    }
    Ok(())
}

/// True for an unmarked read that carries a text and is not read-only by its protocol.
fn may_store_request(path: &PathState) -> bool {
    !path.changes_state()
        && path.request.queries_by_topic()
        && !path
            .request
            .steps
            .iter()
            .all(|step| step.action.is_read_only())
}
