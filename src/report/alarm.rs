//! A scenario's leak and heartbeat alarms, rendered as CloudFormation or Terraform, or created
//! directly.

use std::time::Duration;

use aws_sdk_cloudwatch::types::WarmUpConfiguration;
use serde_json::{Value, json};

use super::cloudwatch::client::{self, DIMENSION_NAME};
use super::cloudwatch::{CloudWatchError, HEARTBEAT_METRIC, LEAKS_METRIC, encode_dimension_value};
use crate::scenario::CloudWatchConfig;

/// The heartbeat fires after this many intervals, so that one late or inconclusive run pages
/// nobody.
const MAX_MISSED_RUNS: i32 = 3;
/// CloudWatch evaluates at most seven days.
const MAX_INTERVAL: Duration = Duration::from_hours(48);
const MAX_WARM_UP_MINUTES: i32 = 2880;
const THRESHOLD: i32 = 1;

/// The time between scheduled runs, in the whole minutes that an alarm's period needs.
#[derive(Clone, Copy, Debug)]
pub struct RunInterval {
    seconds: i32,
}

#[derive(Debug, thiserror::Error)]
#[error("the interval must be from 1m to 48h, such as 15m or 6h")]
pub struct InvalidIntervalError;

impl std::str::FromStr for RunInterval {
    type Err = InvalidIntervalError;

    fn from_str(text: &str) -> Result<Self, InvalidIntervalError> {
        let span: jiff::Span = text.parse().map_err(|_| InvalidIntervalError)?;
        let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        let duration = signed
            .ok()
            .and_then(|signed| Duration::try_from(signed).ok());
        let allowed = Duration::from_mins(1)..=MAX_INTERVAL;
        let duration = duration
            .filter(|duration| allowed.contains(duration))
            .ok_or(InvalidIntervalError)?;
        Ok(Self {
            seconds: duration.as_secs().next_multiple_of(60) as i32,
        })
    }
}

/// Both alarms of one scenario.
pub struct Alarms {
    settings: CloudWatchConfig,
    dimension: String,
    /// The SNS topics that are notified when an alarm fires and when it clears.
    topics: Vec<String>,
    rules: [AlarmRule; 2],
}

struct AlarmRule {
    kind: &'static str,
    description: &'static str,
    metric: &'static str,
    statistic: &'static str,
    comparison: &'static str,
    period: i32,
    periods: i32,
    missing_data: &'static str,
    /// How long a new alarm waits for data before it evaluates.
    warm_up_minutes: Option<i32>,
}

impl Alarms {
    pub fn new(
        scenario: &str,
        settings: CloudWatchConfig,
        interval: RunInterval,
        topics: Vec<String>,
    ) -> Self {
        let leak = AlarmRule {
            kind: "Leak",
            description: "A scopeleak marker crossed a boundary. Only a whole, isolated run clears this alarm.",
            metric: LEAKS_METRIC,
            statistic: "Maximum",
            comparison: "GreaterThanOrEqualToThreshold",
            period: 60,
            periods: 1,
            // Any other treatment would change the state merely because no run is publishing.
            missing_data: "ignore",
            warm_up_minutes: None,
        };
        let heartbeat = AlarmRule {
            kind: "Heartbeat",
            description: "No scopeleak run has reached a verdict for three intervals, so a leak would go unseen.",
            metric: HEARTBEAT_METRIC,
            statistic: "Sum",
            comparison: "LessThanThreshold",
            period: interval.seconds,
            periods: MAX_MISSED_RUNS,
            missing_data: "breaching",
            warm_up_minutes: Some(
                (MAX_MISSED_RUNS * interval.seconds / 60).min(MAX_WARM_UP_MINUTES),
            ),
        };
        Self {
            settings,
            dimension: encode_dimension_value(scenario),
            topics,
            rules: [leak, heartbeat],
        }
    }

    pub fn list_names(&self) -> impl Iterator<Item = String> {
        self.rules.iter().map(|rule| self.format_name(rule))
    }

    fn format_name(&self, rule: &AlarmRule) -> String {
        format!(
            "{}-{}-{}",
            self.settings.namespace,
            self.dimension,
            rule.kind.to_lowercase()
        )
    }

    /// Each property, under its CloudFormation name and its Terraform name.
    fn list_properties(&self, rule: &AlarmRule) -> Vec<(&'static str, &'static str, Value)> {
        let mut properties = vec![
            ("AlarmName", "alarm_name", json!(self.format_name(rule))),
            (
                "AlarmDescription",
                "alarm_description",
                json!(rule.description),
            ),
            ("Namespace", "namespace", json!(self.settings.namespace)),
            ("MetricName", "metric_name", json!(rule.metric)),
            ("Statistic", "statistic", json!(rule.statistic)),
            (
                "ComparisonOperator",
                "comparison_operator",
                json!(rule.comparison),
            ),
            ("Threshold", "threshold", json!(THRESHOLD)),
            ("Period", "period", json!(rule.period)),
            (
                "EvaluationPeriods",
                "evaluation_periods",
                json!(rule.periods),
            ),
            (
                "TreatMissingData",
                "treat_missing_data",
                json!(rule.missing_data),
            ),
        ];
        if !self.topics.is_empty() {
            properties.push(("AlarmActions", "alarm_actions", json!(self.topics)));
            properties.push(("OKActions", "ok_actions", json!(self.topics)));
        }
        properties
    }

    /// A complete CloudFormation template, in JSON.
    pub fn render_cloudformation(&self) -> String {
        let render_resource = |rule: &AlarmRule| {
            let named = self
                .list_properties(rule)
                .into_iter()
                .map(|(name, _, value)| (name, value));
            let dimensions = (
                "Dimensions",
                json!([{ "Name": DIMENSION_NAME, "Value": self.dimension }]),
            );
            let warm_up = rule.warm_up_minutes.map(|minutes| {
                (
                    "WarmUpConfiguration",
                    json!({ "WarmUpPeriodDurationInMinutes": minutes }),
                )
            });
            let properties: Value = named.chain([dimensions]).chain(warm_up).collect();
            (
                format!("{}Alarm", rule.kind),
                json!({ "Type": "AWS::CloudWatch::Alarm", "Properties": properties }),
            )
        };
        let template = json!({
            "AWSTemplateFormatVersion": "2010-09-09",
            "Description": "The leak and heartbeat alarms of one scopeleak scenario.",
            "Resources": self.rules.iter().map(render_resource).collect::<Value>(),
        });
        format!("{template:#}\n")
    }

    pub fn render_terraform(&self) -> String {
        let label = self
            .dimension
            .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let render_resource = |rule: &AlarmRule| {
            let named = self
                .list_properties(rule)
                .into_iter()
                .map(|(_, name, value)| (name, to_hcl(&value)));
            let dimensions = (
                "dimensions",
                format!(
                    "{{ {DIMENSION_NAME} = {} }}",
                    to_hcl(&json!(self.dimension))
                ),
            );
            let lines: String = named
                .chain([dimensions])
                .map(|(name, value)| format!("  {name:19} = {value}\n"))
                .chain(rule.warm_up_minutes.map(|minutes| {
                    format!("\n  warm_up_configuration {{\n    warm_up_period_duration_in_minutes = {minutes}\n  }}\n")
                }))
                .collect();
            let kind = rule.kind.to_lowercase();
            format!(
                "resource \"aws_cloudwatch_metric_alarm\" \"scopeleak_{label}_{kind}\" {{\n{lines}}}\n"
            )
        };
        self.rules.each_ref().map(render_resource).join("\n")
    }

    /// Creates the alarms, or replaces those of the same names.
    pub async fn put_alarms(&self) -> Result<(), CloudWatchError> {
        let cloudwatch = client::create_client(&self.settings).await?;
        for rule in &self.rules {
            let request = (cloudwatch.put_metric_alarm())
                .alarm_name(self.format_name(rule))
                .alarm_description(rule.description)
                .namespace(&self.settings.namespace)
                .metric_name(rule.metric)
                .dimensions(client::build_dimension(&self.dimension))
                .statistic(rule.statistic.into())
                .comparison_operator(rule.comparison.into())
                .threshold(THRESHOLD.into())
                .period(rule.period)
                .evaluation_periods(rule.periods)
                .treat_missing_data(rule.missing_data)
                .set_warm_up_configuration(rule.warm_up_minutes.map(|minutes| {
                    let warm_up = WarmUpConfiguration::builder();
                    warm_up.warm_up_period_duration_in_minutes(minutes).build()
                }))
                .set_alarm_actions(Some(self.topics.clone()))
                .set_ok_actions(Some(self.topics.clone()));
            request
                .send()
                .await
                .map_err(|error| CloudWatchError::from_sdk_error("PutMetricAlarm", &error))?;
        }
        Ok(())
    }
}

/// JSON is valid HCL once the template openers `${` and `%{` are escaped.
fn to_hcl(value: &Value) -> String {
    value.to_string().replace("${", "$${").replace("%{", "%%{")
}
