//! The embedded target, with faults that can be enabled by name. It imports no other module of the
//! crate, so it cannot recognise a marker.

mod account;
mod audit;
mod auth;
#[doc(hidden)]
pub mod aws;
mod bad_responses;
mod chat;
mod database;
mod decoys;
mod documents;
mod endpoint;
mod faults;
mod files;
mod inspect;
mod item_table;
mod lookalike;
mod memories;
mod middleware;
mod notes;
mod openapi;
mod production;
mod projects;
mod races;
mod record;
mod request;
mod response;
mod routes;
mod search;
mod sessions;
mod state;
mod words;

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

pub use account::SIGNING_KEY;
pub(crate) use production::BehaviourProfile;

// Exported for the integration tests only.
#[doc(hidden)]
pub use {
    account::PASSWORD,
    faults::{FAULTS, Fault, FaultClass},
    production::Behaviour,
};

/// The options of [`Lab::start`]. The default is a lab with no faults, on a free port.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A loopback port, or 0 for any free one.
    pub port: u16,
    /// The names of the faults to enable, as `scopeleak lab --list` prints them.
    pub faults: Vec<String>,
    /// An IAM policy document that replaces the tenant role's policy in the AWS mock.
    pub policy: Option<String>,
    /// The delay added to every request.
    pub latency: Duration,
    /// The delay before a write or delete on the agent API becomes visible.
    pub lag: Duration,
}

/// The error of [`Lab::start`].
#[derive(Debug, thiserror::Error)]
pub enum LabStartError {
    #[error("the lab has no fault `{name}`; the closest match is `{closest}`")]
    UnknownFault { name: String, closest: &'static str },
    #[error("{0}")]
    Aws(String),
    #[error("cannot listen on 127.0.0.1:{port}: {source}")]
    Listen { port: u16, source: std::io::Error },
}

/// A lab serving on loopback. It stops accepting connections when dropped.
#[derive(Debug)]
pub struct Lab {
    url: String,
    server: JoinHandle<()>,
}

impl Lab {
    /// Starts a lab on the current Tokio runtime.
    pub async fn start(options: Options) -> Result<Self, LabStartError> {
        Self::start_with_profile(options, BehaviourProfile::default()).await
    }

    /// Starts a lab with the production behaviours of `profile`.
    pub(crate) async fn start_with_profile(
        options: Options,
        profile: BehaviourProfile,
    ) -> Result<Self, LabStartError> {
        let (api_faults, aws_faults) = partition_faults(&options.faults)?;
        let aws = aws::build_router(&aws_faults, options.policy.as_deref())
            .map_err(LabStartError::Aws)?;
        let port = options.port;
        let to_listen_error = |source| LabStartError::Listen { port, source };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener.await.map_err(to_listen_error)?;
        let address = listener.local_addr().map_err(to_listen_error)?;

        let mut state = state::LabState::new(api_faults, profile, options.lag);
        production::dataset::insert_initial_records(&mut state);
        let shared = state::SharedState::new(state, address.port());
        let router = routes::build_router(shared, aws, options.latency);
        // Without `TCP_NODELAY`, each small chunk of a stream waits for a delayed ACK.
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        let url = format!("http://{address}");
        Ok(Self { url, server })
    }

    /// The base URL, with no trailing slash.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Splits `names` into the faults of the agent API and those of the AWS mock.
fn partition_faults(names: &[String]) -> Result<(faults::FaultSet, Vec<String>), LabStartError> {
    let aws_names = || aws::FAULTS.iter().map(|(name, ..)| *name);
    let mut api_faults = faults::FaultSet::default();
    let mut aws_faults = Vec::new();
    for name in names.iter().cloned() {
        if let Some(fault) = FAULTS.iter().find(|fault| fault.name == name) {
            api_faults.enable_fault(fault.flag);
        } else if aws_names().any(|known_name| known_name == name) {
            aws_faults.push(name);
        } else {
            let known_names = FAULTS.iter().map(|fault| fault.name).chain(aws_names());
            let closest =
                known_names.min_by_key(|known_name| strsim::levenshtein(known_name, &name));
            let closest = closest.unwrap_or_default();
            return Err(LabStartError::UnknownFault { name, closest });
        }
    }
    Ok((api_faults, aws_faults))
}
