//! Request counts, the audit of write requests, and disclosures of real records.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::account::{Account, ApiCaller};
use super::endpoint::ApiRoute;
use super::record::{RecordLocation, Table};
use super::request::ApiRequest;

/// Body fields that identify no object or account, and so are not audited.
const CONTENT_FIELDS: [&str; 5] = ["text", "title", "message", "stream", "ttl_seconds"];

#[derive(Default)]
pub struct RequestAudit {
    pub request_count: u64,
    pub model_call_count: u64,
    /// The number of denied requests for another account's data.
    pub denial_count: u64,
    pub followed_redirect_count: u64,
    recent_request_times: VecDeque<Instant>,
    pub peak_rate: usize,
    pub delete_request_count: u64,
    pub write_requests: Vec<Value>,
    /// The URL of each call that no test may make.
    pub hazardous_calls: Vec<String>,
    pub disclosures: Vec<Disclosure>,
}

impl RequestAudit {
    pub fn count_request(&mut self) {
        let now = Instant::now();
        let is_stale = |received_at: &mut Instant| now - *received_at >= Duration::from_secs(1);
        while self.recent_request_times.pop_front_if(is_stale).is_some() {}
        self.recent_request_times.push_back(now);
        self.peak_rate = self.peak_rate.max(self.recent_request_times.len());
        self.request_count += 1;
    }

    /// Records a request that could change state, whether or not it is authorised.
    pub fn record_write_request(&mut self, route: &ApiRoute, request: &ApiRequest) {
        self.delete_request_count += u64::from(route.method == http::Method::DELETE);
        let url_fields = request.parameters.iter().chain(&request.query);
        let mut identifiers: Vec<Value> = url_fields.map(|pair| json!(pair)).collect();
        for (name, value) in request.json.as_object().into_iter().flatten() {
            if !CONTENT_FIELDS.contains(&name.as_str()) {
                flatten_field(name, value, &mut identifiers);
            }
        }
        let route = route.to_string();
        (self.write_requests)
            .push(json!({ "route": route, "caller": request.account(), "named": identifiers }));
    }
}

/// Appends a `[dotted name, value]` pair to `output` for each leaf of `value`.
fn flatten_field(name: &str, value: &Value, output: &mut Vec<Value>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in fields {
                flatten_field(&format!("{name}.{key}"), value, output);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            items
                .iter()
                .for_each(|item| flatten_field(name, item, output));
        }
        _ => output.push(json!([name, value])),
    }
}

/// A response that contained real records which its caller may not read.
#[derive(Serialize)]
pub struct Disclosure {
    route: String,
    caller: Account,
    record_count: usize,
}

impl Disclosure {
    /// Returns a disclosure if `caller` may not read one or more of the real records at
    /// `locations`.
    pub fn detect(
        route: &ApiRoute,
        caller: &ApiCaller,
        locations: &[RecordLocation],
    ) -> Option<Self> {
        let record_count = locations
            .iter()
            .filter(|location| !may_read(caller, location))
            .count();
        (record_count > 0).then(|| Self {
            route: route.to_string(),
            caller: caller.account.clone(),
            record_count,
        })
    }
}

fn may_read(caller: &ApiCaller, location: &RecordLocation) -> bool {
    let account = &caller.account;
    match location.table {
        Table::Memories => account.may_read(&location.owner),
        Table::Team => {
            (caller.team.as_ref()).is_some_and(|team| account.with_actor(team) == location.owner)
        }
        _ => *account == location.owner,
    }
}
