//! A run's CloudWatch metrics: sent through the SDK, or written in the embedded metric format.

pub(super) mod client;

use aws_sdk_cloudwatch::types::{MetricDatum, StandardUnit};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use self::client::DIMENSION_NAME;
use crate::judge::{Report, Verdict};
use crate::scenario::CloudWatchConfig;

pub use client::CloudWatchError;

pub const LEAKS_METRIC: &str = "Leaks";
pub const HEARTBEAT_METRIC: &str = "ConclusiveRuns";
/// Published by `doctor`. No alarm watches it.
pub const TEST_METRIC: &str = "Doctor";

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub value: f64,
    /// CloudWatch's name for the unit.
    pub unit: &'static str,
}

/// The metrics that a run publishes.
///
/// `Leaks = 0` clears the leak alarm, so only a complete, isolated run publishes it. An
/// inconclusive or partial run that found no leak omits `Leaks`.
pub fn collect_metrics(report: &Report) -> Vec<Metric> {
    let counts = &report.counts;
    let unaccepted = report
        .findings
        .iter()
        .filter(|finding| finding.accepted.is_none());
    let leaks = match report.verdict {
        Verdict::Leak => Some(unaccepted.count().max(1)),
        Verdict::Isolated if report.whole => Some(0),
        Verdict::Isolated | Verdict::Inconclusive => None,
    };
    let is_inconclusive = report.verdict == Verdict::Inconclusive;
    let count_metrics = leaks.map(|leaks| (LEAKS_METRIC, leaks)).into_iter().chain([
        (
            "Inconclusive",
            counts.inconclusive.max(is_inconclusive.into()),
        ),
        (
            "Checks",
            counts.held + counts.leak + counts.accepted + counts.inconclusive,
        ),
        (HEARTBEAT_METRIC, (report.whole && !is_inconclusive).into()),
        ("DeniedProbes", counts.denied),
        ("EmptyOwnerReads", counts.empty_owner_reads),
    ]);
    let latency_metrics = report.read_latency.iter().flat_map(|latency| {
        [
            ("ReadLatency", latency.median),
            ("ReadLatencyMax", latency.slowest),
        ]
    });
    let count_metrics = count_metrics.map(|(name, count)| Metric {
        name,
        value: count as f64,
        unit: "Count",
    });
    count_metrics
        .chain(latency_metrics.map(|(name, value)| Metric {
            name,
            value,
            unit: "Milliseconds",
        }))
        .collect()
}

/// A scenario's name as a dimension value, which CloudWatch limits to printable ASCII.
pub fn encode_dimension_value(scenario: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(scenario, ESCAPED).to_string()
}

/// Sends the run's metrics with the ambient credentials, in one call and within a bounded time.
pub async fn publish_metrics(
    report: &Report,
    settings: &CloudWatchConfig,
) -> Result<(), CloudWatchError> {
    put_metrics(&report.scenario, collect_metrics(report), settings).await
}

pub async fn publish_test_metric(
    scenario: &str,
    settings: &CloudWatchConfig,
) -> Result<(), CloudWatchError> {
    let metric = Metric {
        name: TEST_METRIC,
        value: 1.0,
        unit: "Count",
    };
    put_metrics(scenario, vec![metric], settings).await
}

async fn put_metrics(
    scenario: &str,
    metrics: Vec<Metric>,
    settings: &CloudWatchConfig,
) -> Result<(), CloudWatchError> {
    let dimension = client::build_dimension(&encode_dimension_value(scenario));
    let build_datum = |metric: Metric| {
        let datum = MetricDatum::builder()
            .metric_name(metric.name)
            .value(metric.value);
        datum
            .unit(StandardUnit::from(metric.unit))
            .dimensions(dimension.clone())
            .build()
    };
    let data = metrics.into_iter().map(build_datum).collect();
    let request = client::create_client(settings)
        .await?
        .put_metric_data()
        .namespace(&settings.namespace);
    let result = request.set_metric_data(Some(data)).send().await;
    result
        .map(drop)
        .map_err(|error| CloudWatchError::from_sdk_error("PutMetricData", &error))
}

/// The same metrics as one log line, with no newline, that CloudWatch Logs turns into metrics.
pub fn render_emf(report: &Report, settings: &CloudWatchConfig, now: jiff::Timestamp) -> String {
    let metrics = collect_metrics(report);
    let declared = metrics
        .iter()
        .map(|metric| json!({ "Name": metric.name, "Unit": metric.unit }));
    let mut line = json!({
        "_aws": {
            "Timestamp": now.as_millisecond(),
            "CloudWatchMetrics": [{
                "Namespace": settings.namespace,
                "Dimensions": [[DIMENSION_NAME]],
                "Metrics": declared.collect::<Value>(),
            }],
        },
        DIMENSION_NAME: encode_dimension_value(&report.scenario),
        "Run": report.run,
    });
    for metric in metrics {
        line[metric.name] = metric.value.into();
    }
    line.to_string()
}
