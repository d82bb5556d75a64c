//! What the history of the controls shows about connections, logins, permissions and lag.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

use crate::history::{History, Operation, OperationRole, ResponseClass, StoreId, TransportError};
use crate::judge::{Report, Status};
use crate::transport::aws::format_iam_action;

/// The suggested `settle` is this multiple of the longest lag seen.
const SETTLE_PER_LAG: f64 = 2.0;

#[derive(Clone, Copy, PartialEq)]
pub enum CheckStatus {
    Passed,
    /// A run can work, but tests less or may be inconclusive.
    Warning,
    Failed,
}

pub struct CheckResult {
    pub status: CheckStatus,
    pub subject: String,
    pub message: String,
}

impl CheckResult {
    fn new(status: CheckStatus, subject: impl Into<String>, message: impl Display) -> Self {
        Self {
            status,
            subject: subject.into(),
            message: message.to_string(),
        }
    }

    pub(super) fn from_result(
        subject: impl Into<String>,
        result: Result<String, impl Display>,
    ) -> Self {
        match result {
            Ok(message) => Self::new(CheckStatus::Passed, subject, message),
            Err(error) => Self::new(CheckStatus::Failed, subject, error),
        }
    }
}

/// `settles` are those of the scenario's stores, in order.
pub(super) fn check_history(
    history: &History,
    report: &Report,
    settles: &[Duration],
) -> Vec<CheckResult> {
    let mut results = check_access(history);
    results.extend(check_permissions(history));
    results.extend(check_controls(history, report));
    results.extend(check_lag(history, settles));
    let problems = report.problems.iter().filter(|problem| problem.cases == 0);
    results.extend(
        problems.map(|problem| CheckResult::new(CheckStatus::Failed, "run", &problem.reason)),
    );
    let cleanup = &report.cleanup;
    for (status, leftovers) in [
        (CheckStatus::Failed, &cleanup.failed),
        (CheckStatus::Warning, &cleanup.kept),
    ] {
        results.extend(leftovers.iter().map(|leftover| {
            let message = format!("{} left: {}", leftover.count, leftover.reason);
            CheckResult::new(status, format!("cleanup {}", leftover.store), message)
        }));
    }
    results
}

fn check_access(history: &History) -> Vec<CheckResult> {
    let find_failure = |is_match: fn(&TransportError) -> bool| {
        history
            .operations
            .iter()
            .find_map(|operation| match &operation.observation.class {
                ResponseClass::Failed(error) if is_match(error) => Some((operation, error.clone())),
                _ => None,
            })
    };
    if let Some((_, error)) =
        find_failure(|error| matches!(error, TransportError::Connect | TransportError::Tls))
    {
        return vec![CheckResult::new(
            CheckStatus::Failed,
            "connection and TLS",
            error,
        )];
    }
    let login_failure = find_failure(|error| {
        matches!(
            error,
            TransportError::LoginRefused | TransportError::LoginFailed(_)
        )
    });
    let logins = match login_failure {
        Some((operation, error)) => {
            let is_role_refused = error == TransportError::LoginRefused
                && history[operation.path].aws_operation.is_some();
            let hint = match is_role_refused {
                true => {
                    ": the operator needs `sts:AssumeRole` and `sts:TagSession`, and the role's trust policy must allow both"
                }
                false => "",
            };
            Err(format!(
                "{}: {error}{hint}",
                history[operation.caller].label
            ))
        }
        None => Ok("every principal that was used has credentials".into()),
    };
    let has_response =
        (history.operations.iter()).any(|operation| operation.observation.status.is_some());
    let connection = has_response.then(|| {
        CheckResult::new(
            CheckStatus::Passed,
            "connection and TLS",
            "the target responds",
        )
    });
    connection
        .into_iter()
        .chain([CheckResult::from_result("logins", logins)])
        .collect()
}

/// Names each AWS action that was denied to a legitimate request on every attempt.
fn check_permissions(history: &History) -> Vec<CheckResult> {
    let get_action = |operation: &Operation| {
        let path = &history[operation.path];
        let name = path.aws_operation.as_deref()?.split(':').next()?;
        Some((path.is_operator, name))
    };
    let is_success = |operation: &&Operation| operation.observation.class == ResponseClass::Success;
    let allowed: HashSet<_> = history
        .operations
        .iter()
        .filter(is_success)
        .filter_map(get_action)
        .collect();
    let mut denials: BTreeMap<(bool, String), BTreeSet<&str>> = BTreeMap::new();
    for operation in history
        .operations
        .iter()
        .filter(|operation| operation.observation.status == Some(403))
    {
        if let Some((is_operator, name)) =
            get_action(operation).filter(|action| !allowed.contains(action))
        {
            denials
                .entry((is_operator, operation.observation.to_string()))
                .or_default()
                .insert(name);
        }
    }
    let results = denials.into_iter().map(|((is_operator, response), names)| {
        let actions: Vec<_> = names.iter().map(|name| format!("`{}`", format_iam_action(name))).collect();
        let actions = actions.join(", ");
        match is_operator {
            true => CheckResult::new(CheckStatus::Failed, "operator's permissions", format!("allow {actions}: {response}")),
            false => CheckResult::new(
                CheckStatus::Warning,
                "principals' permissions",
                format!("{actions}: {response} for the owner too, which is right if your application does not use them"),
            ),
        }
    });
    results.collect()
}

/// One result for each store and each distinct failure.
fn check_controls(history: &History, report: &Report) -> Vec<CheckResult> {
    // A path that a policy denies to its owner holds without ever succeeding.
    let successful_paths: HashSet<(&str, &str)> = (history.operations.iter())
        .filter(|operation| operation.observation.class == ResponseClass::Success)
        .map(|operation| &history[operation.path])
        .map(|path| (&*history[path.store].name, &*path.name))
        .collect();
    let mut groups: IndexMap<(&str, Option<&str>), IndexSet<&str>> = IndexMap::new();
    for case in &report.cases {
        let failure = match case.status {
            Status::Held | Status::Weak
                if successful_paths.contains(&(&*case.store, &*case.path)) =>
            {
                None
            }
            Status::Held | Status::Weak | Status::Skipped => continue,
            _ => Some(case.reason.as_deref().unwrap_or_default()),
        };
        groups
            .entry((&case.store, failure))
            .or_default()
            .insert(&case.path);
    }
    let results = groups.into_iter().map(|((store, failure), paths)| {
        let paths = Vec::from_iter(paths).join(", ");
        let result = match failure {
            None => Ok(paths),
            Some(reason) => Err(format!("{paths}: {reason}")),
        };
        CheckResult::from_result(format!("controls of {store}"), result)
    });
    results.collect()
}

/// For each store, the highest age at which a canary first appeared on a path that had missed it.
fn measure_lags(history: &History) -> BTreeMap<StoreId, Duration> {
    let (mut write_times, mut misses, mut lags) =
        (BTreeMap::new(), HashSet::new(), BTreeMap::new());
    for operation in &history.operations {
        let path = &history[operation.path];
        match operation.role {
            OperationRole::Seed(canary) => drop(write_times.insert(canary, operation.end)),
            // A model may omit a canary that it can read.
            OperationRole::Control(canary) if !path.is_model && !path.lists_ids => {
                if !operation
                    .observation
                    .contains_marker(history[canary].marker)
                {
                    misses.insert((operation.path, canary));
                    continue;
                }
                let lag: &mut Duration = lags.entry(path.store).or_default();
                if misses.remove(&(operation.path, canary))
                    && let Some(write_time) = write_times.get(&canary)
                {
                    *lag = Duration::from_micros(operation.start.saturating_sub(*write_time))
                        .max(*lag);
                }
            }
            _ => {}
        }
    }
    lags
}

fn check_lag(history: &History, settles: &[Duration]) -> Vec<CheckResult> {
    let results = measure_lags(history).into_iter().map(|(store, lag)| {
        let subject = format!("lag {}", history[store].name);
        let suggested_seconds = (lag.as_secs_f64() * SETTLE_PER_LAG).ceil();
        let is_too_short = settles[store.index()] < lag.mul_f64(SETTLE_PER_LAG);
        let status = if is_too_short { CheckStatus::Warning } else { CheckStatus::Passed };
        let message = match lag.is_zero() {
            true => "every write was readable at once".to_owned(),
            false => format!(
                "writes were readable within {:.1} s, which suggests `settle: {suggested_seconds}s`",
                lag.as_secs_f64()
            ),
        };
        CheckResult::new(status, subject, message)
    });
    results.collect()
}
