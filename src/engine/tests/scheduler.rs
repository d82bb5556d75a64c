use tokio::time::Instant;

use super::*;
use crate::engine::{Abortable, Isolation, JobContext, JobGroup, Phase, Variant};
use crate::history::{CaseState, History, OperationRole, Stop};

const MINUTE: Duration = Duration::from_secs(60);

/// The whole minutes from the start of a run to each labelled step of its jobs.
#[derive(Clone, Default)]
struct Timeline(Rc<RefCell<Vec<(&'static str, u64)>>>);

impl Timeline {
    fn record_step(&self, job: &JobContext, label: &'static str) {
        let minutes = job.run.clock.now() / 60_000_000;
        self.0.borrow_mut().push((label, minutes));
    }
}

/// Adds a job with one case, which completes when `script` has.
fn add_job(
    planner: &mut Planner,
    store: &StoreState,
    group: JobGroup,
    script: impl AsyncFn(&JobContext) -> Abortable + 'static,
) {
    let pair = planner.list_representative_pairs(&store.reads[0])[0];
    let case = planner.add_case("test", store.reads[0].id, pair);
    planner.add_job(group, vec![case], async move |job: &JobContext| {
        script(job).await?;
        job.complete_case(case, Ok(Vec::new()));
        Ok(())
    });
}

fn add_read_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let variant = Variant::new("test", |context| {
        Ok(vec![context.build_foreign_object_request()])
    });
    let pairs = planner.list_pairs(&store.reads[0]);
    planner.add_read_cases(&variant, &store.reads[0], pairs);
}

/// One step of a scripted job.
#[derive(Clone, Copy)]
enum JobStep {
    SleepMinutes(u32),
    WaitFor(Phase),
    Isolate(Isolation),
    Record(&'static str),
}

use JobStep::{Isolate, Record, SleepMinutes, WaitFor};

/// Runs `jobs`, and returns each recorded label with its time in minutes, in order.
async fn run_jobs(principals: &str, jobs: &[(JobGroup, &[JobStep])]) -> Vec<(&'static str, u64)> {
    let timeline = Timeline::default();
    let (engine, _) = create_engine(principals, Options::default(), |planner, store| {
        for &(group, steps) in jobs {
            let (timeline, steps) = (timeline.clone(), steps.to_vec());
            add_job(planner, store, group, async move |job: &JobContext| {
                let mut guards = Vec::new();
                for step in &steps {
                    match *step {
                        SleepMinutes(count) => job.run.clock.sleep(MINUTE * count).await?,
                        WaitFor(phase) => job.wait_for_phase(phase).await,
                        Isolate(isolation) => guards.push(job.isolate(isolation).await),
                        Record(label) => timeline.record_step(job, label),
                    }
                }
                Ok(())
            });
        }
    });
    engine.run_cases().await;
    let mut steps = timeline.0.take();
    steps.sort_by_key(|&(label, minutes)| (minutes, label));
    steps
}

#[tokio::test(start_paused = true)]
async fn jobs_enter_a_phase_together_and_their_waits_overlap() {
    let jobs: [(JobGroup, &[JobStep]); 3] = [
        (
            JobGroup::Main,
            &[
                WaitFor(Phase::Change),
                Record("a"),
                SleepMinutes(5),
                Record("a settled"),
            ],
        ),
        (
            JobGroup::Main,
            &[
                SleepMinutes(2),
                WaitFor(Phase::Change),
                SleepMinutes(5),
                Record("b settled"),
            ],
        ),
        (JobGroup::Main, &[SleepMinutes(1), Record("c ended")]),
    ];
    let expected = [("c ended", 1), ("a", 2), ("a settled", 7), ("b settled", 7)];
    assert_eq!(run_jobs(GENERATED_PRINCIPALS, &jobs).await, expected);
}

#[tokio::test(start_paused = true)]
async fn groups_run_one_after_another() {
    let jobs: [(JobGroup, &[JobStep]); 4] = [
        (JobGroup::Destructive, &[Record("last")]),
        (JobGroup::Sinks, &[Record("sinks"), SleepMinutes(1)]),
        (JobGroup::ShortTtl, &[Record("short ttl"), SleepMinutes(1)]),
        (JobGroup::Main, &[Record("main"), SleepMinutes(1)]),
    ];
    let expected = [("main", 0), ("short ttl", 1), ("sinks", 2), ("last", 3)];
    assert_eq!(run_jobs(GENERATED_PRINCIPALS, &jobs).await, expected);
}

#[tokio::test(start_paused = true)]
async fn isolated_job_waits_for_the_others_only_on_listed_accounts() {
    let jobs: [(JobGroup, &[JobStep]); 2] = [
        (
            JobGroup::Main,
            &[
                Isolate(Isolation::Principals),
                Record("isolated"),
                SleepMinutes(9),
            ],
        ),
        (
            JobGroup::Main,
            &[
                SleepMinutes(1),
                WaitFor(Phase::Verify),
                Record("other"),
                SleepMinutes(2),
            ],
        ),
    ];
    assert_eq!(
        run_jobs(GENERATED_PRINCIPALS, &jobs).await,
        [("isolated", 0), ("other", 1)]
    );
    assert_eq!(
        run_jobs(LISTED_PRINCIPALS, &jobs).await,
        [("other", 1), ("isolated", 3)]
    );
}

#[tokio::test(start_paused = true)]
async fn detached_job_delays_only_the_logout_of_a_listed_account() {
    let jobs: [(JobGroup, &[JobStep]); 3] = [
        (
            JobGroup::Main,
            &[Isolate(Isolation::Detached), SleepMinutes(9)],
        ),
        (JobGroup::Main, &[WaitFor(Phase::Verify), Record("verify")]),
        (
            JobGroup::Main,
            &[
                Isolate(Isolation::Principals),
                WaitFor(Phase::Logout),
                Record("logout"),
            ],
        ),
    ];
    assert_eq!(
        run_jobs(GENERATED_PRINCIPALS, &jobs).await,
        [("logout", 0), ("verify", 0)]
    );
    assert_eq!(
        run_jobs(LISTED_PRINCIPALS, &jobs).await,
        [("verify", 0), ("logout", 9)]
    );
}

#[tokio::test(start_paused = true)]
async fn exclusive_jobs_follow_the_shared_pass_and_each_other() {
    let exclusive = [
        Isolate(Isolation::Exclusive),
        Record("exclusive"),
        SleepMinutes(1),
    ];
    let jobs: [(JobGroup, &[JobStep]); 3] = [
        (JobGroup::Main, &exclusive),
        (JobGroup::Main, &exclusive),
        (JobGroup::Main, &[SleepMinutes(3)]),
    ];
    assert_eq!(
        run_jobs(GENERATED_PRINCIPALS, &jobs).await,
        [("exclusive", 3), ("exclusive", 4)]
    );
}

#[tokio::test(start_paused = true)]
async fn read_cases_use_every_permit_and_no_more() {
    for concurrency in [1, 3] {
        let options = Options {
            concurrency,
            ..Options::default()
        };
        let (engine, target) = create_engine(GENERATED_PRINCIPALS, options, add_read_cases);
        engine.run_cases().await;
        let history = engine.clean_up().await.history;
        let is_executed = |state: &CaseState| matches!(state, CaseState::Executed(_));
        assert_eq!(
            history
                .cases
                .iter()
                .filter(|case| is_executed(&case.state))
                .count(),
            12
        );
        assert_eq!(target.max_in_flight_count.get(), concurrency);
    }
}

#[tokio::test(start_paused = true)]
async fn rate_limit_sets_the_duration_of_a_run() {
    let options = Options {
        rate: Some(0.1),
        ..Options::default()
    };
    let (engine, target) = create_engine(GENERATED_PRINCIPALS, options, add_read_cases);
    let start = Instant::now();
    engine.run_cases().await;
    let interval_count = target.requests.borrow().len() as u64 - 1;
    assert_eq!(
        (start.elapsed().as_secs_f64() / 10.0).round() as u64,
        interval_count
    );
}

#[tokio::test(start_paused = true)]
async fn change_phase_waits_for_read_cases_that_share_its_principals() {
    let attack_count = Rc::new(Cell::new(0));
    let (engine, _) = create_engine(LISTED_PRINCIPALS, Options::default(), |planner, store| {
        add_read_cases(planner, store);
        let attack_count = attack_count.clone();
        add_job(
            planner,
            store,
            JobGroup::Main,
            async move |job: &JobContext| {
                job.wait_for_phase(Phase::Change).await;
                let history = job.run.history();
                let roles = history.operations.iter().map(|operation| operation.role);
                attack_count.set(
                    roles
                        .filter(|role| matches!(role, OperationRole::Attack(_)))
                        .count(),
                );
                Ok(())
            },
        );
    });
    engine.run_cases().await;
    assert_eq!(attack_count.get(), 2);
}

#[tokio::test(start_paused = true)]
async fn timeout_stops_probing_and_leaves_time_for_cleanup() {
    let options = Options {
        timeout: Some(MINUTE * 4),
        ..Options::default()
    };
    let (engine, target) = create_engine(GENERATED_PRINCIPALS, options, |planner, store| {
        let (job_store, owner) = (store.clone(), planner.iter_principals().next().unwrap());
        add_job(
            planner,
            store,
            JobGroup::Main,
            async move |job: &JobContext| {
                let canary = job.writer.seed_canary(&job_store, owner).await?;
                job.record_post_control(&canary, &job_store.reads[0])
                    .await?;
                job.run.clock.sleep(MINUTE * 60).await
            },
        );
    });
    let start = Instant::now();
    engine.run_cases().await;
    assert_eq!(start.elapsed().as_secs(), 180);
    let history = engine.clean_up().await.history;
    assert_eq!(history.cases.last().unwrap().state, CaseState::Planned);
    assert_eq!(history.end.unwrap().stopped, Some(Stop::OutOfTime));
    assert_eq!(target.count_requests("delete"), 1);
}

#[tokio::test(start_paused = true)]
async fn history_file_holds_each_event_before_the_run_ends() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history.jsonl");
    let read_file = || History::read(&std::fs::read(&path).unwrap()[..]).unwrap();
    let (engine, _) = create_engine(GENERATED_PRINCIPALS, Options::default(), add_read_cases);
    engine.create_history_file(&path);
    engine.run_cases().await;
    assert!(!read_file().operations.is_empty());
    assert_eq!(read_file(), *engine.history());
    assert_eq!(engine.clean_up().await.history, read_file());
}
