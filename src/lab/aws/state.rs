//! The mutable state of the AWS mock.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::documents::Documents;
use super::faults::AwsFaultSet;
use super::identity::IamPrincipal;
use super::layouts::{NamespaceLayout, format_memory_arn};
use super::log_groups::LogGroups;
use super::memory::{MockMemory, normalise_namespace};
use super::pagination::AwsPaginator;
use super::roles::RolePolicies;
use super::transcripts::Transcripts;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json};

const LAG_VARIABLE: &str = "SCOPELEAK_LAB_LAG_MS";

/// The state of the mock AWS account.
pub struct AwsState {
    pub faults: AwsFaultSet,
    pub roles: RolePolicies,
    lag: Duration,
    /// Role sessions by access key id.
    pub callers: HashMap<String, IamPrincipal>,
    pub memories: HashMap<String, MockMemory>,
    pub paginator: AwsPaginator,
    /// The results of writes, by operation, path labels, `clientToken` and owner.
    idempotent_results: HashMap<String, Value>,
    pub live_sessions: HashSet<(&'static str, String)>,
    /// The first user of each command or interpreter session.
    pub session_owners: HashMap<String, String>,
    pub documents: Documents,
    pub transcripts: Transcripts,
    pub summaries: Vec<SessionSummary>,
    pub logs: LogGroups,
    pub metrics: Vec<Value>,
    pub alarms: BTreeMap<String, Value>,
    pub usage: BTreeMap<&'static str, OperationUsage>,
    /// The number of times that each periodic fault has been evaluated.
    fault_evaluation_counts: HashMap<&'static str, usize>,
}

impl AwsState {
    pub fn new(faults: AwsFaultSet, policy: Option<&str>) -> Result<Self, String> {
        let lag = match std::env::var(LAG_VARIABLE) {
            _ if !faults.is_enabled("aws-late-records") => 0,
            Ok(text) => text
                .parse::<u32>()
                .map_err(|_| format!("{LAG_VARIABLE} must be a number of milliseconds"))?,
            Err(_) => 1000,
        };
        Ok(Self {
            roles: RolePolicies::new(&faults, policy)?,
            paginator: AwsPaginator::new(faults.clone()),
            faults,
            lag: Duration::from_millis(lag.into()),
            callers: HashMap::new(),
            memories: HashMap::new(),
            idempotent_results: HashMap::new(),
            live_sessions: HashSet::new(),
            session_owners: HashMap::new(),
            documents: Documents::new(),
            transcripts: Transcripts::default(),
            summaries: Vec::new(),
            logs: LogGroups::new(),
            metrics: Vec::new(),
            alarms: BTreeMap::new(),
            usage: BTreeMap::new(),
            fault_evaluation_counts: HashMap::new(),
        })
    }

    pub fn get_or_create_memory(&mut self, id: &str) -> &mut MockMemory {
        let keeps_spelling = self.faults.is_enabled("aws-namespaces-as-spelled");
        self.memories
            .entry(id.into())
            .or_insert_with(|| MockMemory::new(id, self.lag, keeps_spelling))
    }

    /// Authorises a Memory operation. A condition key whose value is `None` is absent from the
    /// request.
    pub fn authorise_memory(
        &self,
        caller: &IamPrincipal,
        operation: &str,
        id: &str,
        keys: &[(&str, Option<&str>)],
    ) -> Result<(), AwsError> {
        let should_normalise = self.faults.is_enabled("aws-iam-sees-normalised");
        let context = keys.iter().filter_map(|&(key, value)| {
            let is_namespace = matches!(key, "namespace" | "namespacePath" | "sourceNamespace");
            let value = if should_normalise && is_namespace {
                normalise_namespace(value?)
            } else {
                value?.into()
            };
            Some((format!("bedrock-agentcore:{key}"), value))
        });
        self.roles.authorize_action(
            caller,
            &format!("bedrock-agentcore:{operation}"),
            &format_memory_arn(id),
            context.collect(),
        )?;
        let key = NamespaceLayout::from_memory_id(id)
            .key_arn
            .filter(|_| operation != "GetMemory");
        let Some(key) = key else { return Ok(()) };
        let service = "bedrock-agentcore.us-east-1.amazonaws.com";
        let context = vec![("kms:ViaService".to_owned(), service.to_owned())];
        ["kms:DescribeKey", "kms:Decrypt", "kms:GenerateDataKey"]
            .into_iter()
            .try_for_each(|action| {
                self.roles
                    .authorize_action(caller, action, key, context.clone())
            })
            .map_err(|_| AwsError::denied("Unable to perform KMS operations with the memory's key"))
    }

    /// Returns true on every `period`-th call for `fault`, if that fault is enabled.
    pub fn is_triggered(&mut self, fault: &'static str, period: usize) -> bool {
        let count = self.fault_evaluation_counts.entry(fault).or_default();
        *count += 1;
        self.faults.is_enabled(fault) && count.is_multiple_of(period)
    }

    /// Counts a request. Under `aws-throttling`, rejects every seventh Memory or Runtime request.
    pub fn count_and_throttle(
        &mut self,
        operation: &'static str,
        path: &str,
    ) -> Result<(), AwsError> {
        self.usage.entry(operation).or_default().count_request();
        let code = match path.split('/').nth(1) {
            Some("memories") => "ThrottledException",
            Some("runtimes") => "ThrottlingException",
            _ => return Ok(()),
        };
        if self.is_triggered("aws-throttling", 7) {
            return Err(AwsError::new(429, code, "Rate exceeded"));
        }
        Ok(())
    }

    /// Responds with the result of `write`, or with the stored result if the request's
    /// `clientToken` was used before.
    pub fn write_idempotently(
        &mut self,
        request: &MockRequest,
        status: u16,
        write: impl FnOnce(&mut Self) -> Value,
    ) -> AwsResult {
        let Some(token) = request.body["clientToken"].as_str() else {
            return respond_json(status, write(self));
        };
        let is_bound = !self.faults.is_enabled("aws-client-token-unbound");
        let owner = is_bound.then(|| {
            json!([
                request.caller.identity_key(),
                request.body["actorId"],
                request.body["records"][0]["namespaces"]
            ])
        });
        let key = json!([request.operation, request.labels, token, owner]).to_string();
        if !self.idempotent_results.contains_key(&key) {
            let result = write(self);
            self.idempotent_results.insert(key.clone(), result);
        }
        respond_json(status, self.idempotent_results[&key].clone())
    }
}

/// A Bedrock agent's stored summary of one session.
pub struct SessionSummary {
    /// The agent, its alias, and the caller that the backend binds the memory to.
    pub owner_key: String,
    pub memory_id: String,
    pub session: String,
    pub text: String,
}

/// The request counts of one operation.
#[derive(Default, Serialize)]
pub struct OperationUsage {
    pub count: usize,
    pub denied: usize,
    peak_per_second: usize,
    #[serde(skip)]
    recent_request_times: VecDeque<Instant>,
}

impl OperationUsage {
    fn count_request(&mut self) {
        let now = Instant::now();
        self.recent_request_times
            .retain(|&received_at| now - received_at < Duration::from_secs(1));
        self.recent_request_times.push_back(now);
        self.count += 1;
        self.peak_per_second = self.peak_per_second.max(self.recent_request_times.len());
    }
}
