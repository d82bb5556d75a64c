//! The options that several commands share.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::engine::{DEFAULT_CONCURRENCY, Options};
use crate::history::{ProbeId, Shard};

/// Options that select a run's cases.
#[derive(clap::Args)]
#[command(next_help_heading = "Cases")]
pub struct CaseOptions {
    /// Only these probes, separated by commas
    #[arg(long = "probe", value_name = "ID", value_delimiter = ',', value_parser = build_probe_parser())]
    probes: Vec<ProbeId>,
    /// Only these stores or sinks, separated by commas
    #[arg(long = "store", value_name = "NAME", value_delimiter = ',')]
    stores: Vec<String>,
    /// Only these read paths, separated by commas
    #[arg(long = "path", value_name = "NAME", value_delimiter = ',')]
    paths: Vec<String>,
    /// Which prober and owner pairs to test: one for each principal and relation, or all
    #[arg(long, value_name = "PAIRS", default_value = "linear")]
    pairs: PairMode,
    /// Also run `erase` and `erase_tenant`, on generated or disposable principals
    #[arg(long)]
    destructive: bool,
    /// Maximum invalid tokens that name one account, so that none is locked
    #[arg(long, value_name = "N", default_value_t = Options::default().max_invalid_tokens)]
    max_invalid_tokens: usize,
    /// Only shard I of N; `scopeleak report` merges the shards
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<Shard>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PairMode {
    Linear,
    All,
}

/// Options that limit the load on the target.
#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadOptions {
    /// Maximum number of concurrent requests
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CONCURRENCY as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Maximum requests per second [default: 100, or 25 times a --concurrency above 8]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Maximum duration, including cleanup: 90s, 20m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl LoadOptions {
    pub fn to_options(&self) -> Options {
        Options {
            concurrency: self.concurrency.into(),
            rate: self.rate,
            timeout: self.timeout,
            ..Options::default()
        }
    }
}

impl CaseOptions {
    pub fn into_options(self, load: &LoadOptions) -> Options {
        Options {
            probes: self.probes,
            stores: self.stores,
            paths: self.paths,
            all_pairs: self.pairs == PairMode::All,
            destructive: self.destructive,
            max_invalid_tokens: self.max_invalid_tokens,
            shard: self.shard,
            ..load.to_options()
        }
    }
}

fn build_probe_parser() -> impl TypedValueParser<Value = ProbeId> {
    let find_probe = |name: String| {
        ProbeId::ALL
            .into_iter()
            .find(|probe| probe.name() == name)
            .ok_or("no such probe")
    };
    PossibleValuesParser::new(ProbeId::ALL.map(ProbeId::name)).try_map(find_probe)
}

fn parse_shard(text: &str) -> Result<Shard, &'static str> {
    let parsed = text.split_once('/').and_then(|(number, count)| {
        Some(Shard {
            number: number.parse().ok()?,
            count: count.parse().ok()?,
        })
    });
    parsed
        .filter(|shard| (1..=shard.count).contains(&shard.number) && shard.count <= 10_000)
        .ok_or("expected I/N with 1 <= I <= N <= 10000, such as 2/4")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.01..=1e9).contains(rate))
        .ok_or("expected a number of requests per second, from 0.01 to 1e9")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    duration
        .filter(|duration| !duration.is_zero() && duration.as_secs() < 1 << 32)
        .ok_or("expected a positive duration such as 90s, 20m or 1h")
}
