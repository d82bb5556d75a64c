//! The cases of `sink-scan` on a receiver: registers a URL for each audience, and searches what the
//! target sends to it.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use futures_util::future::join_all;
use tokio::sync::OnceCell;

use crate::engine::{
    Abortable, Canary, CaseAbort, Isolation, JobContext, JobGroup, PathState, Planner,
};
use crate::history::{CaseId, Pair, PathId, Precondition, PrincipalId};
use crate::probe::awaiting::await_all;
use crate::scenario::{Reads, ReceiverConfig, Scope, SinkSource, value_to_text};
use crate::transport::{Inbox, Receiver};

/// The first round shows that the registrations have taken effect, so that the second is complete.
const ROUND_COUNT: usize = 2;
/// The wait for a control, in multiples of `settle`. OpenTelemetry exports every 5 s by default.
const CONTROL_TIMEOUT_FACTOR: u32 = 5;
const MIN_CONTROL_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A shorter id could be in a delivery by chance.
const MIN_CONTROL_LENGTH: usize = 6;

struct ReceiverJob {
    sink_index: usize,
    sink_path: PathId,
    register_path: Option<Rc<PathState>>,
    cases: Vec<CaseId>,
    /// For each case, the principal that registers its URL.
    readers: Vec<PrincipalId>,
    writers: Vec<PrincipalId>,
    /// Kept for a reproduction, and until cleanup has unregistered the URLs.
    setup: OnceCell<Abortable<ReceiverSetup>>,
}

struct ReceiverSetup {
    receiver: Option<Receiver>,
    /// One for each case.
    registrations: Vec<Abortable>,
}

pub fn plan_receiver_job(
    planner: &mut Planner,
    sink_index: usize,
    sink_path: PathId,
    config: &ReceiverConfig,
) {
    let readers = select_readers(
        planner,
        planner.run.scenario.sinks[sink_index].scope.as_ref(),
    );
    let mut writers = readers.clone();
    if let [reader] = readers[..] {
        writers.extend(planner.iter_principals().find(|other| *other != reader));
    }
    let add_case = |&reader: &PrincipalId| {
        let pair = Pair {
            prober: reader,
            owner: reader,
        };
        planner.add_case("receiver", sink_path, pair)
    };
    let cases: Vec<_> = readers.iter().map(add_case).collect();
    let receiver_job = ReceiverJob {
        sink_index,
        sink_path,
        register_path: (config.registration.as_ref())
            .map(|requests| planner.add_registration(sink_path, &requests.register)),
        cases: cases.clone(),
        readers,
        writers,
        setup: OnceCell::new(),
    };
    planner.add_job(JobGroup::Main, cases, async move |job: &JobContext| {
        receiver_job.run(job).await
    });
}

/// One principal of each audience, since a second registration often replaces the first.
fn select_readers(planner: &Planner, scope: Option<&Scope>) -> Vec<PrincipalId> {
    let history = planner.run.history();
    let mut principals: Vec<_> = planner.iter_principals().collect();
    // A principal that may read other audiences would excuse their markers.
    principals.sort_by_key(|principal| history[*principal].reads == Reads::All);
    let mut audiences = HashSet::new();
    principals.retain(|principal| {
        let slots = scope.iter().flat_map(|scope| &scope.slots);
        audiences.insert(Vec::from_iter(
            slots.map(|slot| history[*principal].slots.get(slot)),
        ))
    });
    principals
}

impl ReceiverJob {
    async fn run(&self, job: &JobContext) -> Abortable {
        let sink = &job.run.scenario.sinks[self.sink_index];
        let SinkSource::Receiver(config) = &sink.source else {
            return Ok(());
        };
        let setup = self.setup.get_or_init(|| self.set_up(job, config)).await;
        let setup = setup.as_ref().map_err(CaseAbort::clone)?;
        // The receiver collects what the other probes' requests cause, until they have ended.
        drop(job.isolate(Isolation::Exclusive).await);
        let get_inbox = |index: usize| Some(&*setup.receiver.as_ref()?.endpoints[index].1);
        let is_registered = |index: &usize| {
            let result = setup.registrations[*index].clone();
            job.abort_case_on_error(self.cases[*index], result)
                .is_some()
        };
        let indices: Vec<usize> = (0..self.cases.len()).filter(is_registered).collect();
        if indices.is_empty() {
            return Ok(());
        }
        let inboxes: Vec<&Inbox> = indices
            .iter()
            .filter_map(|index| get_inbox(*index))
            .collect();
        let result = self.cause_deliveries(job, &inboxes, sink.settle).await;
        // A marker that has arrived is a leak even if the run was stopped.
        for index in indices {
            let case = self.cases[index];
            let (has_control, observation) =
                get_inbox(index).map_or_else(Default::default, |inbox| {
                    let has_control =
                        (result.as_ref()).is_ok_and(|controls| inbox.has_control(controls));
                    (has_control, inbox.take_observation())
                });
            job.record_deliveries(
                job.resolve_case(case),
                self.readers[index],
                observation,
                has_control,
            );
            job.complete_case(
                case,
                result.clone().map(|_| vec![Precondition::SinkControl]),
            );
        }
        Ok(())
    }

    async fn set_up(&self, job: &JobContext, config: &ReceiverConfig) -> Abortable<ReceiverSetup> {
        let receiver = job
            .start_receiver(config, self.sink_path, &self.readers)
            .await?;
        let register = async |(index, reader): (usize, &PrincipalId)| {
            let url = (receiver.as_ref()).map_or("", |receiver| &receiver.endpoints[index].0);
            match config
                .registration
                .as_ref()
                .zip(self.register_path.as_ref())
            {
                Some((requests, path)) => job.register_url(requests, path, *reader, url).await,
                None => Ok(()),
            }
        };
        let registrations = join_all(self.readers.iter().enumerate().map(register)).await;
        Ok(ReceiverSetup {
            receiver,
            registrations,
        })
    }

    /// Writes and reads new canaries, and waits for their deliveries. Returns the last controls.
    async fn cause_deliveries(
        &self,
        job: &JobContext,
        inboxes: &[&Inbox],
        settle: Duration,
    ) -> Abortable<AhoCorasick> {
        let (clock, mut round) = (&job.run.clock, 0);
        let timeout = (settle * CONTROL_TIMEOUT_FACTOR).max(MIN_CONTROL_TIMEOUT);
        loop {
            inboxes.iter().for_each(|inbox| inbox.reset_control());
            let controls = build_controls(job, &self.write_canaries(job).await?);
            let deadline = clock.now() + timeout.as_micros() as u64;
            while clock.now() < deadline
                && !inboxes.iter().all(|inbox| inbox.has_control(&controls))
            {
                clock.sleep(POLL_INTERVAL).await?;
            }
            round += 1;
            if round == ROUND_COUNT {
                clock
                    .wait_until_settled(clock.now(), settle, "a sink to settle")
                    .await?;
                return Ok(controls);
            }
        }
    }

    async fn write_canaries(&self, job: &JobContext) -> Abortable<Vec<Rc<Canary>>> {
        let stores = job.run.stores.iter();
        let writes =
            stores.flat_map(|store| self.writers.iter().map(move |writer| (store, *writer)));
        await_all(writes.map(async |(store, writer)| {
            let canary = job.writer.seed_canary(store, writer).await?;
            for path in store.list_text_reads() {
                job.controls.ensure_readable(&canary, &path).await.ok();
            }
            Ok(canary)
        }))
        .await
    }
}

/// What a delivery about one of `canaries` may contain, if it omits the content.
fn build_controls(job: &JobContext, canaries: &[Rc<Canary>]) -> AhoCorasick {
    let mut controls: Vec<Vec<u8>> = vec![job.run.run_id.clone().into()];
    for canary in canaries {
        // The request id is also the trace id, which OTLP sends in hex or as bytes.
        let request_id = canary.request_id;
        controls.extend(
            [request_id.to_string(), request_id.simple().to_string()].map(String::into_bytes),
        );
        controls.push(request_id.as_bytes().into());
        let owner_slots = job.run.get_principal(canary.owner).slots.borrow();
        let session_ids = canary
            .session
            .iter()
            .flat_map(|session| session.slots.values());
        let ids = (canary.object.slots.values().chain(session_ids)).chain(owner_slots.get("actor"));
        controls.extend(ids.map(|id| value_to_text(id).as_bytes().to_vec()));
    }
    controls.retain(|control| control.len() >= MIN_CONTROL_LENGTH);
    AhoCorasick::new(controls).expect("the ids are within the automaton's size limit")
}
