//! State that transports keep between calls, such as sessions and idle connections.

use std::any::Any;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use super::mutex::lock;
use crate::scenario::Request;

pub(super) trait TransportState: Any + Send + Sync {
    /// Releases what is held for one identity. Returns the requests that end its remote sessions.
    fn close(&self, _identity_id: u64) -> BoxFuture<'_, Vec<CloseRequest>> {
        Box::pin(async { Vec::new() })
    }
}

/// A request that ends a session. It is sent once, with the identity's credentials.
pub(super) struct CloseRequest {
    pub request: Request,
    pub headers: Vec<(String, String)>,
}

/// One value of each state type, so that the run and its identities need not name the transports.
#[derive(Default)]
pub(super) struct StateMap(Mutex<Vec<Arc<dyn TransportState>>>);

impl StateMap {
    pub fn get_or_default<T: TransportState + Default>(&self) -> Arc<T> {
        let mut states = lock(&self.0);
        for state in states.iter() {
            let state: Arc<dyn Any + Send + Sync> = state.clone();
            if let Ok(state) = state.downcast() {
                return state;
            }
        }
        let state = Arc::new(T::default());
        states.push(state.clone());
        state
    }

    pub async fn close_all(&self, identity_id: u64) -> Vec<CloseRequest> {
        let states = lock(&self.0).clone();
        let mut requests = Vec::new();
        for state in states {
            requests.extend(state.close(identity_id).await);
        }
        requests
    }
}
