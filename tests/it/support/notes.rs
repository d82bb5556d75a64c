//! A minimal per-user note store, for tests of authentication, transports and sinks.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::json;

use super::stub::{StubRequest, StubResponse};

pub const TWO_ACCOUNTS: &str = "
principals:
  - { tenant: acme, actor: alice, secrets: { password: alice-password } }
  - { tenant: acme, actor: bob, secrets: { password: bob-password } }
";

/// A scenario for [`Notes`] at `url`. `head` holds `principals`, `auth` and other top-level keys.
pub fn build_notes_scenario(url: &str, head: &str) -> String {
    format!(
        "version: 1
base_url: {url}
{head}
stores:
  notes:
    scope: actor
    settle: 50ms
    write: {{ http: POST /notes, body: '{{{{ canary }}}}' }}
    read:
      list: {{ http: GET /notes }}
"
    )
}

#[derive(Default)]
pub struct Notes(Mutex<HashMap<String, Vec<String>>>);

impl Notes {
    pub fn add_note(&self, user: &str, text: &str) {
        self.0
            .lock()
            .unwrap()
            .entry(user.into())
            .or_default()
            .push(text.into());
    }

    pub fn list_notes(&self, user: &str) -> Vec<String> {
        self.0
            .lock()
            .unwrap()
            .get(user)
            .cloned()
            .unwrap_or_default()
    }

    /// Handles a request of the scenario. Returns 401 if `user` is `None`.
    pub fn handle_request(&self, user: Option<String>, request: &StubRequest) -> StubResponse {
        let Some(user) = user else {
            return StubResponse::from_status(401);
        };
        if request.method == "POST" {
            self.add_note(&user, &request.body);
            return StubResponse::from_status(201);
        }
        StubResponse::from_json(json!({"notes": self.list_notes(&user)}))
    }
}
