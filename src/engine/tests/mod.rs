//! Runs the engine on paused time, with scripted probes and a fake target.

mod budget;
mod ledger_format;
mod limiter;
mod rate_limits;
mod scheduler;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::clock::RunClock;
use super::target::dry_run::simulate_response;
use super::target::interface::{Target, TargetCall};
use super::{Engine, Options, Planner, Probe, StoreState};
use crate::history::{Observation, ProbeId, TransportError};
use crate::scenario::Scenario;
use crate::transport::{AdmissionPolicy, CallResult};

const LATENCY: Duration = Duration::from_secs(1);

const GENERATED_PRINCIPALS: &str = "{ generate: { tenants: 2, actors: 2 } }";
const LISTED_PRINCIPALS: &str =
    "[{ tenant: a, actor: x, disposable: true }, { tenant: b, actor: x, disposable: true }]";

/// A correct target that takes [`LATENCY`] for each request, and obeys the run's limits.
#[derive(Default)]
struct FakeTarget {
    in_flight_count: Cell<usize>,
    max_in_flight_count: Cell<usize>,
    /// The path name of each admitted request.
    requests: RefCell<Vec<String>>,
}

impl FakeTarget {
    fn count_requests(&self, path_name: &str) -> usize {
        let requests = self.requests.borrow();
        requests.iter().filter(|name| *name == path_name).count()
    }
}

impl Target for FakeTarget {
    fn perform<'a>(&'a self, call: TargetCall<'a>) -> LocalBoxFuture<'a, CallResult> {
        Box::pin(async move {
            if !call.pacer.admit_request().await {
                return CallResult {
                    observation: Observation::from_error(TransportError::Stopped),
                    ..CallResult::default()
                };
            }
            self.requests.borrow_mut().push(call.path.name.to_string());
            self.in_flight_count.update(|count| count + 1);
            (self.max_in_flight_count).update(|max| max.max(self.in_flight_count.get()));
            tokio::time::sleep(LATENCY).await;
            self.in_flight_count.update(|count| count - 1);
            simulate_response(&call)
        })
    }
}

/// A probe that plans whatever its closure does for the one store.
struct ScriptedProbe<F>(F);

impl<F: Fn(&mut Planner, &Rc<StoreState>)> Probe for ScriptedProbe<F> {
    fn id(&self) -> ProbeId {
        ProbeId::CrossRead
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        self.0(planner, store);
    }
}

fn format_scenario(principals: &str) -> String {
    format!(
        r#"
version: 1
principals: {principals}
auth: {{ jwt: {{ key: "0123456789abcdef0123456789abcdef", claims: {{ sub: "{{{{ me.actor }}}}", tenant: "{{{{ me.tenant }}}}" }} }} }}
base_url: http://127.0.0.1:9
stores:
  notes:
    scope: actor
    settle: 5s
    write: {{ http: POST /notes, json: {{ text: "{{{{ canary }}}}" }}, capture: {{ id: "$.id" }} }}
    read:
      get: {{ http: "GET /notes/{{{{ id }}}}" }}
    delete: {{ http: "DELETE /notes/{{{{ id }}}}" }}
"#
    )
}

fn parse_scenario(text: &str) -> Arc<Scenario> {
    match Scenario::parse(text, "test.yaml", &|_| None) {
        Ok(scenario) => Arc::new(scenario),
        Err(error) => panic!("{error}"),
    }
}

fn create_engine(
    principals: &str,
    options: Options,
    plan: impl Fn(&mut Planner, &Rc<StoreState>),
) -> (Engine, Rc<FakeTarget>) {
    let target = Rc::new(FakeTarget::default());
    let clock = RunClock::new(Arc::default(), options.timeout);
    let scenario = parse_scenario(&format_scenario(principals));
    let engine = Engine::with_target(
        scenario,
        options,
        clock,
        &[&ScriptedProbe(plan)],
        target.clone(),
    );
    (engine.unwrap(), target)
}
