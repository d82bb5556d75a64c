//! `scopeleak plan`: lists what a run would do, without sending any request.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;

use super::console::{self, Console};
use super::exit::{Exit, Failure};
use super::options::{CaseOptions, LoadOptions, parse_duration};
use crate::check::Check;
use crate::engine::{Estimate, Latencies, Options, PROBING_SHARE, Usage};
use crate::history::{Case, CaseState, History, ProbeId};
use crate::probe::describe_prompt_cost;
use crate::scenario::{Scenario, openapi};
use crate::transport::aws;

const HOURS_PER_MONTH: f64 = 730.0;

#[derive(clap::Args)]
pub struct PlanArguments {
    scenario: PathBuf,
    /// Also list this OpenAPI document's endpoints that no request covers
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// The target's response time, from which the run's duration is estimated
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    latency: Duration,
    /// The response time of a request that reaches a model [default: --latency]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    model_latency: Option<Duration>,
    #[command(flatten)]
    cases: CaseOptions,
    #[command(flatten)]
    load: LoadOptions,
}

pub async fn run_command(arguments: PlanArguments, console: Console) -> Result<Exit, Failure> {
    let mut check = Check::new(Scenario::load(&arguments.scenario).map_err(Failure::usage)?);
    check.options = arguments.cases.into_options(&arguments.load);
    let uncovered = arguments
        .openapi
        .map(|spec| openapi::list_uncovered_operations(&check.scenario, &spec))
        .transpose()
        .map_err(Failure::usage)?;
    let options = check.options.clone();
    let latencies = Latencies {
        plain: arguments.latency,
        model: arguments.model_latency.unwrap_or(arguments.latency),
    };
    let (history, estimate) = (check.dry_run(Some(latencies)).await).map_err(Failure::usage)?;

    let mut text = String::new();
    if console.verbose > 0 {
        write_case_list(&history, &mut text);
    }
    write_case_counts(&history, &mut text);
    write_skips(&history, &mut text);
    if let Some(uncovered) = uncovered {
        let _ = writeln!(
            text,
            "\nEndpoints that no request covers: {}",
            uncovered.len()
        );
        uncovered
            .iter()
            .for_each(|endpoint| text.extend(["  ", endpoint, "\n"]));
    }
    if let Some(cost) = describe_prompt_cost(&history) {
        let _ = writeln!(text, "\n{cost}");
    }
    write_totals(&history, &estimate, &mut text);
    write_cost(&history, &mut text);
    write_duration(&history, &options, latencies, &mut text);
    console::print(text);
    Ok(Exit::Success)
}

fn format_path_name(history: &History, path: crate::history::PathId) -> String {
    format!(
        "{}/{}",
        history[history[path].store].name, history[path].name
    )
}

fn write_case_list(history: &History, text: &mut String) {
    for (case, pair) in history
        .cases
        .iter()
        .filter_map(|case| Some((case, case.pair?)))
    {
        let (prober, owner) = (&history[pair.prober].label, &history[pair.owner].label);
        let _ = writeln!(
            text,
            "{} {} [{}] {prober} -> {owner}",
            format_path_name(history, case.path),
            case.probe,
            case.variant
        );
    }
    text.push('\n');
}

fn write_case_counts(history: &History, text: &mut String) {
    let mut paths: BTreeMap<_, BTreeMap<ProbeId, usize>> = BTreeMap::new();
    // An API may have hundreds of unlisted operations, so they share one line.
    let is_swept = |case: &&Case| {
        (history.api.as_ref()).is_some_and(|api| api.store == history[case.path].store)
    };
    let (swept, listed): (Vec<_>, Vec<_>) =
        (history.cases.iter().filter(|case| case.pair.is_some())).partition(is_swept);
    for case in listed {
        *paths
            .entry(case.path)
            .or_default()
            .entry(case.probe)
            .or_default() += 1;
    }
    let _ = writeln!(text, "Cases of {}", history.run.scenario);
    let width = paths
        .keys()
        .map(|path| format_path_name(history, *path).chars().count())
        .max()
        .unwrap_or(0);
    for (path, probes) in paths {
        let counts: Vec<String> = probes
            .iter()
            .map(|(probe, count)| format!("{probe} {count}"))
            .collect();
        for (line_index, counts) in counts.chunks(4).enumerate() {
            let path_name = if line_index == 0 {
                format_path_name(history, path)
            } else {
                String::new()
            };
            let _ = writeln!(text, "  {path_name:width$}  {}", counts.join(", "));
        }
    }
    if let Some(api) = &history.api {
        let operation_count = (api.operations.iter())
            .filter(|operation| !operation.swept_paths.is_empty())
            .count();
        let _ = writeln!(
            text,
            "  {operation_count} unlisted operations, of {} known: endpoint-sweep {}",
            api.operations.len(),
            swept.len()
        );
        for failure in &api.failures {
            let _ = writeln!(
                text,
                "  `{}` could not be loaded: {}",
                failure.key, failure.cause
            );
        }
    }
}

fn write_skips(history: &History, text: &mut String) {
    let mut reasons: IndexMap<_, Vec<&str>> = IndexMap::new();
    for case in history.cases.iter().filter(|case| case.pair.is_none()) {
        if let CaseState::Skipped(reason) | CaseState::Untestable(reason) = &case.state {
            let (stores, store) = (
                reasons.entry((case.probe, reason)).or_default(),
                &*history[history[case.path].store].name,
            );
            stores.extend(Some(store).filter(|store| !stores.contains(store)));
        }
    }
    if !reasons.is_empty() {
        text.push_str("\nSkipped\n");
    }
    for ((probe, reason), stores) in reasons {
        let _ = writeln!(text, "  {probe} on {}: {reason}", stores.join(", "));
    }
}

fn write_totals(history: &History, estimate: &Estimate, text: &mut String) {
    let cases = (history.cases.iter().filter(|case| case.pair.is_some())).count();
    let (total, budget) = (estimate.total, estimate.get_default_budget());
    let mut limits = vec![format!("{} requests", budget.requests)];
    limits.extend((total.model_calls > 0).then(|| format!("{} model calls", budget.model_calls)));
    limits
        .extend((total.billed_calls > 0).then(|| format!("{} billed calls", budget.billed_calls)));
    let _ = writeln!(
        text,
        "\n{cases} cases, {} skipped, between {} principals (look-alikes and helpers included).\n\
         About {} requests, {} of them model calls; pagination, retries and low model recall add to that.\n\
         The default budget is {}.",
        history.cases.len() - cases,
        history.principals.len(),
        total.requests,
        total.model_calls,
        limits.join(", "),
    );
}

fn write_cost(history: &History, text: &mut String) {
    let (mut call_counts, mut cost) = (BTreeMap::<&str, u32>::new(), 0.0);
    for operation in &history.operations {
        let name = history[operation.path].aws_operation.as_deref();
        if let Some(name) = name.and_then(|name| name.split(':').next())
            && let Some(price) = aws::get_call_price(name)
        {
            *call_counts.entry(name).or_default() += 1;
            cost += price;
        }
    }
    if !call_counts.is_empty() {
        let counts = (call_counts.iter()).map(|(name, count)| format!("{count} {name}"));
        let _ = writeln!(
            text,
            "Billed calls: about {}. They cost ${cost:.2} a run, or ${:.0} a month if it runs hourly, at AWS's prices of {}.",
            Vec::from_iter(counts).join(", "),
            cost * HOURS_PER_MONTH,
            aws::PRICE_DATE,
        );
    }
}

fn write_duration(history: &History, options: &Options, latencies: Latencies, text: &mut String) {
    let simulated_seconds = history.end.as_ref().map_or(0, |end| end.time) as f64 / 1e6;
    let Bottleneck {
        seconds,
        rate,
        unit,
    } = find_bottleneck(history, options);
    let seconds = seconds.max(simulated_seconds).ceil();
    let model_latency = match history.paths.iter().any(|path| path.is_model) {
        true => format!(" (--model-latency {:?})", latencies.model),
        false => String::new(),
    };
    let _ = writeln!(
        text,
        "About {seconds:.0} s with --latency {:?}{model_latency}, at {} {unit} per second or fewer, waits for `settle` included.",
        latencies.plain,
        (rate * 100.0).round() / 100.0,
    );
    if let Some(timeout) = options.timeout
        && seconds > timeout.as_secs_f64() * PROBING_SHARE
    {
        let _ = writeln!(
            text,
            "That exceeds what --timeout {timeout:?} leaves for probing, so the run may end inconclusive: allow {:.0} s, or raise --rate and --concurrency.",
            (seconds / PROBING_SHARE).ceil()
        );
    }
    text.push_str(match history.api {
        Some(_) => "Nothing was sent, except to fetch the API's description.\n",
        None => "Nothing was sent.\n",
    });
}

/// A rate limit, and the minimum duration that it forces on the run.
struct Bottleneck<'a> {
    seconds: f64,
    rate: f64,
    /// What the limit counts: `requests`, or the name of an AWS operation.
    unit: &'a str,
}

/// Returns the rate limit that forces the longest duration on the run.
fn find_bottleneck<'a>(history: &'a History, options: &Options) -> Bottleneck<'a> {
    let requests = Usage::from_operations(history, &history.operations).requests as u32;
    let mut call_counts: BTreeMap<&str, u32> = BTreeMap::new();
    for operation in &history.operations {
        // A suffix after a colon names a variant of the same AWS operation.
        let name = history[operation.path].aws_operation.as_deref();
        if let Some(name) = name.and_then(|name| name.split(':').next()) {
            *call_counts.entry(name).or_default() += 1;
        }
    }
    let limit = |count: u32, rate: f64, unit| Bottleneck {
        seconds: f64::from(count) / rate,
        rate,
        unit,
    };
    let overall = limit(requests, options.get_effective_rate(), "requests");
    (call_counts.into_iter())
        .map(|(name, count)| {
            limit(
                count,
                aws::get_max_rate(name) * options.get_rate_scale(),
                name,
            )
        })
        .fold(overall, |slowest, next| {
            if next.seconds > slowest.seconds {
                next
            } else {
                slowest
            }
        })
}
