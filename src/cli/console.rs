//! Terminal output: logs and progress on standard error, results on standard output.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::exit::{Exit, Failure};
use super::progress::ProgressFormatter;
use crate::engine::Monitor;

/// The interval between progress lines when standard error is not a terminal.
const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Console {
    /// Print only the verdict and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Explain each finding in full; repeat to also log every request
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// The format of logs and progress on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Writes to standard output without panicking, so that a closed pipe neither skips cleanup nor
/// changes the exit code.
pub fn print(text: impl Display) {
    if let Err(error) = write!(anstream::stdout(), "{text}") {
        print_warning(format_args!("cannot write to standard output: {error}"));
    }
}

/// Prints a command's entire output. A closed pipe, as after `| head`, is not an error.
pub fn print_result(text: &str) -> Result<Exit, Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::usage(format!(
            "cannot write to standard output: {error}"
        ))),
        _ => Ok(Exit::Success),
    }
}

pub fn print_warning(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "warning: {message}");
}

pub fn print_error(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "error: {message}");
}

impl Console {
    pub fn init_logging(self) {
        let level = match (self.verbose, self.log_format) {
            (0 | 1, LogFormat::Text) => return,
            _ if self.quiet => Level::WARN,
            (0 | 1, LogFormat::Json) => Level::INFO,
            _ => Level::TRACE,
        };
        // The AWS SDK and the HTTP stack log bodies and headers, so only this crate's events are
        // enabled.
        let subscriber =
            tracing_subscriber::registry().with(Targets::new().with_target("scopeleak", level));
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(false)
            .log_internal_errors(false);
        let _ = match self.log_format {
            LogFormat::Text => {
                tracing::subscriber::set_global_default(subscriber.with(layer.with_target(false)))
            }
            LogFormat::Json => tracing::subscriber::set_global_default(
                subscriber.with(layer.json().flatten_event(true)),
            ),
        };
    }

    /// Displays a run's progress until the future is dropped.
    pub async fn show_progress(self, monitor: &Monitor) -> std::convert::Infallible {
        let is_interactive = std::io::stderr().is_terminal()
            && self.verbose < 2
            && self.log_format == LogFormat::Text
            && !self.quiet;
        let bar = is_interactive.then(|| {
            let style = ProgressStyle::with_template("{bar:24} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(1)
                .with_style(style)
                .with_finish(indicatif::ProgressFinish::AndClear)
        });
        let mut formatter = ProgressFormatter::default();
        let start_time = Instant::now();
        loop {
            tokio::time::sleep(if is_interactive {
                Duration::from_millis(100)
            } else {
                PROGRESS_LOG_INTERVAL
            })
            .await;
            let progress = monitor.progress();
            let line = formatter.format_line(&progress, start_time.elapsed());
            if let Some(bar) = &bar {
                bar.set_length(progress.planned_requests as u64);
                bar.set_position(progress.planned_requests_done as u64);
                bar.set_message(line);
            } else if self.log_format == LogFormat::Json {
                tracing::info!(
                    cases = progress.cases,
                    done = progress.cases_done,
                    requests = progress.requests,
                    "{line}"
                );
            } else if !self.quiet {
                let _ = writeln!(anstream::stderr(), "{line}");
            }
        }
    }
}
