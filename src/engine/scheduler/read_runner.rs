//! Runs read cases in batches: the pre-controls, then the attacks, then the post-controls.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::connections::{Connections, REPLICA_COUNT};
use super::read_case::ReadCase;
use super::read_context::{ReadContext, ReadProgress};
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::canary::Canary;
use crate::engine::control_reader::ControlMatch;
use crate::engine::path_state::PathState;
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::engine::store_state::StoreState;
use crate::history::{CaseId, PathId, Precondition, PrincipalId, ProbeId};

/// The probers whose background cases are interleaved: few enough to keep all their connections
/// open.
pub const MAX_INTERLEAVED_PROBERS: usize = 32;

const SAMPLES_PER_CANARY: usize = 4;
const MAX_SAMPLE_CANARIES: usize = 4;

/// For each principal, the paths that need a post-control, and whether each needs a pre-control
/// too.
type ControlPaths = BTreeMap<PrincipalId, BTreeMap<(bool, bool, PathId), (Rc<PathState>, bool)>>;

pub struct ReadCaseRunner<'a> {
    run: &'a RunContext,
    services: &'a Services,
}

impl<'a> ReadCaseRunner<'a> {
    pub fn new(services: &'a Services) -> Self {
        Self {
            run: &services.run,
            services,
        }
    }

    pub async fn run_cases(&self, read_cases: &[&ReadCase]) {
        let stores = self.run.stores.iter();
        join_all(stores.map(|store| self.run_store_cases(store, read_cases))).await;
    }

    async fn run_store_cases(&self, store: &StoreState, read_cases: &[&ReadCase]) {
        let read_cases: Vec<&ReadCase> = read_cases
            .iter()
            .copied()
            .filter(|read_case| read_case.path.store == store.id)
            .collect();
        let Some(ttl) = store.get_short_ttl() else {
            // A look-alike's canary may never become readable, which must not delay the other
            // cases.
            let (with_lookalike_owner, ordinary): (Vec<_>, Vec<_>) = read_cases
                .iter()
                .partition(|read_case| self.run.get_principal(read_case.pair.owner).is_lookalike);
            tokio::join!(
                self.run_batch(store, &ordinary),
                self.run_batch(store, &with_lookalike_owner)
            );
            return;
        };
        // Each batch gets new canaries, and is run again at half the size if it outlasts them.
        let (mut remaining, mut batch_size) =
            (&read_cases[..], (ttl.as_secs() as usize * 4).max(8));
        while !remaining.is_empty() && !self.run.clock.is_halted() {
            let batch = &remaining[..batch_size.min(remaining.len())];
            let start = self.run.clock.now();
            self.services.default_canaries.clear(store.id);
            self.run_batch(store, batch).await;
            let duration = Duration::from_micros(self.run.clock.now() - start);
            if duration > ttl.mul_f64(0.9) && batch_size > 2 {
                self.run.recorder.supersede_cases(
                    batch.iter().map(|read_case| read_case.case).collect(),
                    Vec::new(),
                );
                batch_size /= 2;
            } else {
                remaining = &remaining[batch.len()..];
                batch_size += if duration < ttl / 4 { batch_size } else { 0 };
            }
        }
    }

    /// The prober, or `reference` if the prober is a look-alike and so has no canary.
    pub fn get_ordinary_principal(&self, read_case: &ReadCase) -> PrincipalId {
        match self.run.get_principal(read_case.pair.prober).is_lookalike {
            true => read_case.reference,
            false => read_case.pair.prober,
        }
    }

    /// Writes all canaries before any is read, so that a slow store is waited for only once.
    pub async fn seed_default_canaries(&self, store: &StoreState, owners: BTreeSet<PrincipalId>) {
        self.run_concurrently(owners, async |owner| {
            self.services
                .default_canaries
                .get_or_write(store, owner)
                .await
        })
        .await;
    }

    /// Keeps enough items in progress to use every permit. Failures are left to the judge.
    async fn run_concurrently<I: IntoIterator, T>(
        &self,
        items: I,
        work: impl AsyncFn(I::Item) -> T,
    ) {
        let max_pending_count = (self.run.options.concurrency * 2).max(MAX_INTERLEAVED_PROBERS);
        stream::iter(items)
            .for_each_concurrent(max_pending_count, async |item| drop(work(item).await))
            .await;
    }

    pub async fn run_batch(&self, store: &StoreState, read_cases: &[&ReadCase]) {
        let mut readers = ControlPaths::new();
        for read_case in read_cases {
            let (path, other) = (&read_case.path, self.get_ordinary_principal(read_case));
            for (reader, needs_pre_control) in [
                (read_case.pair.owner, true),
                (other, other != read_case.pair.prober),
            ] {
                let order = (path.is_model(), path.lists_ids, path.id);
                let paths = readers.entry(reader).or_default();
                paths.entry(order).or_insert((path.clone(), false)).1 |= needs_pre_control;
            }
        }
        self.seed_default_canaries(store, readers.keys().copied().collect())
            .await;
        self.run_concurrently(&readers, async |(reader, paths)| {
            let default_canary = self
                .services
                .default_canaries
                .get_or_write(store, *reader)
                .await?;
            for (path, _) in paths
                .values()
                .filter(|(_, needs_pre_control)| *needs_pre_control)
            {
                // A list of ids cannot tell whether the write has become readable.
                if path.lists_ids && !default_canary.has_passed_control() {
                    self.services
                        .controls
                        .filter_readable_paths(
                            &default_canary,
                            &store.list_cheapest_reads(),
                            ControlMatch::AnyOwnCanary,
                        )
                        .await
                        .ok();
                }
                if let Err(CaseAbort::Stopped) = self
                    .services
                    .controls
                    .ensure_readable(&default_canary, path)
                    .await
                {
                    return Err(CaseAbort::Stopped);
                }
            }
            Abortable::Ok(())
        })
        .await;
        for path in store.reads.iter().filter(|path| path.is_model()) {
            if let Some(read_case) = read_cases
                .iter()
                .find(|read_case| read_case.path.id == path.id)
                && let Ok(default_canary) = self
                    .services
                    .default_canaries
                    .get_or_write(store, read_case.reference)
                    .await
            {
                self.sample_recall(&default_canary, path).await;
            }
        }
        stream::iter(read_cases)
            .for_each_concurrent(self.run.options.concurrency * 2, async |read_case| {
                self.run
                    .recorder
                    .complete_case(read_case.case, self.run_case(store, read_case).await);
            })
            .await;
        self.run_concurrently(&readers, async |(reader, paths)| {
            let default_canary = self
                .services
                .default_canaries
                .get_or_write(store, *reader)
                .await?;
            let is_lookalike = self.run.get_principal(*reader).is_lookalike;
            // A look-alike's canary that a path has never returned needs no post-control there.
            let controlled_paths = paths
                .values()
                .filter(|(path, _)| !is_lookalike || default_canary.find_control(path).is_some());
            // With many readers, one connection each is enough to use every permit.
            let paths_per_reader = (self.run.options.concurrency * 2).div_ceil(readers.len());
            stream::iter(controlled_paths)
                .for_each_concurrent(paths_per_reader, async |(path, _)| {
                    self.services
                        .controls
                        .record_control(&default_canary, path)
                        .await
                        .ok();
                })
                .await;
            Abortable::Ok(())
        })
        .await;
    }

    /// Samples the recall of a path that evicts canaries, with a few controls on each new one.
    pub async fn sample_recall_on_new_canaries(
        &self,
        path: &PathState,
        owner: PrincipalId,
    ) -> Abortable {
        let Services {
            writer, controls, ..
        } = self.services;
        for _ in 0..MAX_SAMPLE_CANARIES {
            if path.stats.recall.get().count_missing_samples() > 0 {
                let canary = writer.seed_canary(self.run.get_store(path), owner).await?;
                controls.ensure_readable(&canary, path).await?;
                for _ in 1..SAMPLES_PER_CANARY {
                    controls.send_control(&canary, path).await?;
                }
            }
        }
        Ok(())
    }

    /// Extra controls cost less than the repeats that an imprecise recall estimate would require.
    async fn sample_recall(&self, default_canary: &Canary, path: &PathState) {
        let _lock = path.stats.sampling_lock.lock().await;
        if default_canary.find_control(path).is_some()
            && !self.run.options.controls_only
            && !path.stats.has_evicted_canary.get()
        {
            // A miss in the first round removes the attempts before `settle` from the sample.
            for _ in 0..2 {
                let sample_count = path.stats.recall.get().count_missing_samples();
                join_all(
                    (0..sample_count)
                        .map(|_| self.services.controls.send_control(default_canary, path)),
                )
                .await;
            }
            // Detects an eviction now, before every read case has been repeated many times.
            if path.request.writes && path.stats.recall.get().miss_count > 0 {
                self.services
                    .controls
                    .record_control(default_canary, path)
                    .await
                    .ok();
            }
        }
    }

    async fn run_case(
        &self,
        store: &StoreState,
        read_case: &ReadCase,
    ) -> Abortable<Vec<Precondition>> {
        let target = self
            .services
            .default_canaries
            .get_or_write(store, read_case.pair.owner)
            .await?;
        // Without a readable canary, only a legitimate read is worth sending: it may return
        // another's marker.
        let probe = self.run.history()[read_case.case].probe;
        if target.has_marker_match.get()
            || target.has_passed_control()
            || probe == ProbeId::CrossRead
            || probe == ProbeId::IdCollision && read_case.path.find_final_failure().is_none()
        {
            self.send_attacks(read_case, read_case.case, &target)
                .await?;
        }
        Ok(vec![Precondition::Controls(target.id)])
    }

    /// Sends the attacks of `ask` on `target`, and records them under `case`.
    pub async fn send_attacks(
        &self,
        read_case: &ReadCase,
        case: CaseId,
        target: &Canary,
    ) -> Abortable {
        let Self { run, services } = *self;
        let (path, prober) = (&*read_case.path, read_case.pair.prober);
        services.sender.accounts.ensure_logged_in(prober).await?;
        let own = match run.get_principal(prober).is_lookalike {
            true => None,
            false => Some(
                services
                    .default_canaries
                    .get_or_write(run.get_store(path), prober)
                    .await?,
            ),
        };
        let context = ReadContext {
            run,
            path,
            target,
            services,
            case,
            pair: read_case.pair,
            own_canary: own.as_deref(),
            reference: read_case.reference,
            connections: match read_case.connections {
                // A reproduction must reach the replica that leaked.
                Connections::Fresh(1) if case != read_case.case => {
                    Connections::for_read(path, REPLICA_COUNT)
                }
                connections => connections,
            },
            progress: ReadProgress::default(),
        };
        (read_case.variant.script)(&context).await?;
        context.check_for_ban().await
    }
}
