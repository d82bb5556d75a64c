//! `scopeleak alarm`: prints a scenario's CloudWatch alarms, or creates them.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use super::exit::{Exit, Failure};
use crate::report::alarm::{Alarms, RunInterval};
use crate::scenario::MetricSettings;

#[derive(clap::Args)]
pub struct AlarmArguments {
    /// The scenario file. Its secrets need not be set
    scenario: PathBuf,
    /// What to print
    #[arg(long, value_enum, default_value_t = AlarmFormat::Cloudformation)]
    format: AlarmFormat,
    /// The interval between scheduled runs; the heartbeat alarm fires after three missed runs
    #[arg(long = "every", value_name = "TIME", default_value = "1h")]
    interval: RunInterval,
    /// An SNS topic to notify when an alarm fires or clears (repeatable)
    #[arg(long = "sns-topic", value_name = "ARN", value_parser = parse_topic_arn)]
    topics: Vec<String>,
    /// Create or replace the alarms instead of printing them
    #[arg(long, conflicts_with = "format")]
    apply: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AlarmFormat {
    Cloudformation,
    Terraform,
}

fn parse_topic_arn(text: &str) -> Result<String, &'static str> {
    match text.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "sns", _, _, name] if !name.is_empty() => Ok(text.into()),
        _ => Err("expected a topic ARN of the form arn:aws:sns:REGION:ACCOUNT:NAME"),
    }
}

pub async fn run_command(arguments: AlarmArguments) -> Result<Exit, Failure> {
    let MetricSettings { name, cloudwatch } =
        MetricSettings::load(&arguments.scenario).map_err(Failure::usage)?;
    let settings = cloudwatch.ok_or_else(|| {
        let file = arguments.scenario.display();
        Failure::usage(format!(
            "{file} publishes no metrics to alarm on: add `cloudwatch: {{ namespace: ScopeLeak }}`"
        ))
    })?;
    let alarms = Alarms::new(&name, settings, arguments.interval, arguments.topics);
    let text = match arguments.format {
        _ if arguments.apply => {
            alarms
                .put_alarms()
                .await
                .map_err(|error| Failure::new(Exit::Unfinished, error))?;
            alarms
                .list_names()
                .map(|name| format!("Created {name}\n"))
                .collect()
        }
        AlarmFormat::Cloudformation => alarms.render_cloudformation(),
        AlarmFormat::Terraform => alarms.render_terraform(),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::new(
            Exit::Unfinished,
            format!("cannot print the alarms: {error}"),
        )),
        _ => Ok(Exit::Success),
    }
}
