//! The account's roles. Each faulty policy is a modification of `docs/aws/tenant-policy.json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::faults::AwsFaultSet;
use super::iam::{IamRequest, Policy};
use super::identity::{ACCOUNT_ID, IamPrincipal, IamRole};
use super::layouts::{LAYOUTS, NamespaceLayout};
use super::wire::AwsError;

const TENANT_POLICY: &str = include_str!("../../../docs/aws/tenant-policy.json");
const TRUST_POLICY: &str = include_str!("../../../docs/aws/tenant-trust-policy.json");
const OPERATOR_POLICY: &str = include_str!("../../../docs/aws/operator-policy.json");

const TENANT_TAG: &str = "${aws:PrincipalTag/tenantId}";
const USER_TAG: &str = "${aws:PrincipalTag/userId}";
const NAMESPACE_KEY: &str = "bedrock-agentcore:namespace";
const NAMESPACE_PATH_KEY: &str = "bedrock-agentcore:namespacePath";

pub struct RolePolicies {
    /// One policy for each of `LAYOUTS`.
    tenant: Vec<Policy>,
    admin: Vec<Policy>,
    operator: Policy,
    trust: Policy,
}

impl RolePolicies {
    pub fn new(faults: &AwsFaultSet, custom_policy: Option<&str>) -> Result<Self, String> {
        let agent_policy = Policy::parse(&json!({ "Version": "2012-10-17", "Statement": {
            "Effect": "Allow",
            "Action": [
                "bedrock-agentcore:InvokeAgentRuntime*", "bedrock-agentcore:StopRuntimeSession",
                "bedrock:InvokeAgent", "bedrock:*AgentMemory", "bedrock:AgenticRetrieveStream",
            ],
            "Resource": "*",
        }}))?;
        let custom_policy = custom_policy.map(parse_document).transpose()?;
        let build_policies = |custom: Option<&Value>, is_tenant_wide| -> Result<Vec<_>, String> {
            let parse_for_layout = |layout| match custom {
                Some(custom) => Policy::parse(custom),
                None => Policy::parse(&build_tenant_policy(layout, faults, is_tenant_wide)?),
            };
            LAYOUTS
                .iter()
                .map(|layout| Ok(parse_for_layout(layout)?.with_statements_of(&agent_policy)))
                .collect()
        };
        let mut trust = TRUST_POLICY.to_owned();
        for (fault, pattern) in [("aws-slash-in-actor", "*/*"), ("aws-colon-in-id", "*:*")] {
            if faults.is_enabled(fault) {
                trust = trust.replace(pattern, "");
            }
        }
        Ok(Self {
            tenant: build_policies(custom_policy.as_ref(), faults.is_enabled("aws-tenant-only"))?,
            admin: build_policies(None, true)?,
            operator: Policy::parse(&parse_document(OPERATOR_POLICY)?)?,
            trust: Policy::parse(&parse_document(&trust)?)?,
        })
    }

    /// Authorises `action` on `resource` under the identity policy and the session policy of `caller`.
    pub fn authorize_action(
        &self,
        caller: &IamPrincipal,
        action: &str,
        resource: &str,
        mut context: Vec<(String, String)>,
    ) -> Result<(), AwsError> {
        let layout = NamespaceLayout::find_index(resource.rsplit('/').next().unwrap_or_default());
        let role_policy = match caller.role {
            IamRole::Unrestricted => None,
            IamRole::Operator => Some(&self.operator),
            IamRole::TenantAdmin => Some(&self.admin[layout]),
            IamRole::Tenant => Some(&self.tenant[layout]),
        };
        context.extend(to_condition_keys("aws:PrincipalTag", &caller.tags));
        context.push(("aws:PrincipalAccount".into(), ACCOUNT_ID.into()));
        context.push(("aws:SecureTransport".into(), "true".into()));
        let request = IamRequest {
            action,
            resource,
            context: &context,
        };
        (role_policy.into_iter().chain(&caller.session_policy))
            .try_for_each(|policy| enforce_policy(policy, caller, &request))
    }

    /// Authorises `caller` to create the role `session`: first by its identity policy, then by the
    /// role's trust policy.
    pub fn authorise_assume_role(
        &self,
        caller: &IamPrincipal,
        session: &IamPrincipal,
        resource: &str,
    ) -> Result<(), AwsError> {
        let context: Vec<_> = to_condition_keys("aws:RequestTag", &session.tags).collect();
        let tagging = (!context.is_empty()).then_some("sts:TagSession");
        for action in std::iter::once("sts:AssumeRole").chain(tagging) {
            self.authorize_action(caller, action, resource, context.clone())?;
            enforce_policy(
                &self.trust,
                caller,
                &IamRequest {
                    action,
                    resource,
                    context: &context,
                },
            )?;
        }
        Ok(())
    }
}

fn to_condition_keys(
    prefix: &str,
    tags: &BTreeMap<String, String>,
) -> impl Iterator<Item = (String, String)> {
    tags.iter()
        .map(move |(key, value)| (format!("{prefix}/{key}"), value.clone()))
}

fn enforce_policy(
    policy: &Policy,
    caller: &IamPrincipal,
    request: &IamRequest,
) -> Result<(), AwsError> {
    if policy.allows(request) {
        return Ok(());
    }
    let (
        user,
        IamRequest {
            action, resource, ..
        },
    ) = (caller.arn(), request);
    Err(AwsError::denied(format!(
        "User: {user} is not authorized to perform: {action} on resource: {resource}"
    )))
}

fn parse_document(text: &str) -> Result<Value, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("the policy is not JSON: {error}"))
}

/// Builds the tenant policy for the namespaces of `layout`, with the enabled `faults` applied.
fn build_tenant_policy(
    layout: &NamespaceLayout,
    faults: &AwsFaultSet,
    is_tenant_wide: bool,
) -> Result<Value, String> {
    let user = if is_tenant_wide { "*" } else { USER_TAG };
    let text = TENANT_POLICY
        .replace(USER_TAG, user)
        .replace("Equals", if is_tenant_wide { "Like" } else { "Equals" });
    let mut policy = parse_document(&text)?;
    let mut editor = PolicyEditor(policy["Statement"].as_array().cloned().unwrap_or_default());
    let own_patterns = build_own_patterns(layout, faults, user);
    for (key, fault) in [
        (NAMESPACE_KEY, "aws-legacy-namespace"),
        (NAMESPACE_PATH_KEY, "aws-parent-path"),
    ] {
        let parents = ["/", "/actor/"]
            .into_iter()
            .filter(|_| faults.is_enabled(fault));
        editor.set_patterns(
            key,
            own_patterns
                .iter()
                .map(String::as_str)
                .chain(parents)
                .collect(),
        );
    }
    if !faults.is_enabled("aws-variables-unconditioned") {
        for (variable, tag) in layout.variables.iter().zip([TENANT_TAG, user]) {
            let key = format!("bedrock-agentcore:namespaceVariable/{variable}");
            editor.add_statement(
                "Deny",
                &["CreateEvent", "IngestData"],
                json!({ "StringNotLike": { key: tag } }),
            );
        }
    }
    editor.apply_faults(faults, &own_patterns);
    if faults.is_enabled("aws-variables-only") && !layout.variables.is_empty() {
        editor.remove_statement("NoForeignActor");
        editor.add_statement("Allow", &["CreateEvent"], json!({}));
    }
    if faults.is_enabled("aws-strategy-only") {
        let strategy = json!({ "bedrock-agentcore:strategyId": layout.strategies[0].id });
        editor.remove_statement("NoForeignPath");
        let condition = json!({ "StringEquals": strategy, "Null": { NAMESPACE_KEY: "true" } });
        editor.add_statement(
            "Allow",
            &["ListMemoryRecords", "RetrieveMemoryRecords"],
            condition,
        );
    }
    policy["Statement"] = editor.0.into();
    Ok(policy)
}

fn build_own_patterns(layout: &NamespaceLayout, faults: &AwsFaultSet, user: &str) -> Vec<String> {
    let actor = if faults.is_enabled("aws-wildcard-actor") {
        "*".into()
    } else {
        format!("{TENANT_TAG}:{user}")
    };
    let subtree = if faults.is_enabled("aws-no-closing-slash") {
        "*"
    } else {
        "/*"
    };
    let mut patterns = Vec::new();
    for root in layout.roots {
        let root = root
            .replace("{actorId}", &actor)
            .replace("{tenant}", TENANT_TAG)
            .replace("{user}", user);
        patterns.push(format!("{root}{subtree}"));
        if faults.is_enabled("aws-prefix-path") || layout.lacks_trailing_slash() {
            patterns.push(root);
        }
    }
    patterns
}

/// Edits the statements of a policy document.
struct PolicyEditor(Vec<Value>);

impl PolicyEditor {
    fn apply_faults(&mut self, faults: &AwsFaultSet, own_patterns: &[String]) {
        let no_condition = || json!({});
        if faults.is_enabled("aws-by-id-unconditioned") {
            self.set_condition("OwnRecordsById", no_condition());
        }
        for (fault, condition) in [
            (
                "aws-if-exists",
                json!({ "StringLikeIfExists": { NAMESPACE_KEY: own_patterns } }),
            ),
            ("aws-one-key-deny", no_condition()),
            (
                "aws-both-fields",
                json!({ "StringLike": { NAMESPACE_KEY: own_patterns } }),
            ),
        ] {
            if faults.is_enabled(fault) {
                self.set_condition("OwnRecordsByNamespace", condition);
                self.remove_statement("NoForeignPath");
            }
        }
        if faults.is_enabled("aws-path-only-policy") {
            self.remove_statement("OwnRecordsByNamespace");
        }
        if faults.is_enabled("aws-events-unconditioned") {
            self.set_condition("OwnEvents", no_condition());
            self.remove_statement("NoForeignActor");
        }
        for (fault, deny_sid, operation) in [
            ("aws-list-actors", "NoActorList", "ListActors"),
            ("aws-list-jobs", "NoJobList", "ListMemoryExtractionJobs"),
        ] {
            if faults.is_enabled(fault) {
                self.remove_statement(deny_sid);
                self.add_statement("Allow", &[operation], no_condition());
            }
        }
        if faults.is_enabled("aws-batch-unconditioned") {
            self.remove_statement("NoForeignNamespace");
            self.add_statement("Allow", &["Batch*"], no_condition());
        }
        if faults.has_any(&["aws-updates-allowed", "aws-update-source-unchecked"]) {
            let condition = json!({ "StringLike": { NAMESPACE_KEY: own_patterns, "bedrock-agentcore:sourceNamespace": own_patterns } });
            self.add_statement("Allow", &["BatchUpdateMemoryRecords"], condition);
        }
    }

    fn set_patterns(&mut self, key: &str, patterns: Value) {
        for statement in &mut self.0 {
            for operator in ["StringLike", "StringNotLike"] {
                if let Some(values) = statement.pointer_mut(&format!("/Condition/{operator}/{key}"))
                {
                    *values = patterns.clone();
                }
            }
        }
    }

    fn set_condition(&mut self, sid: &str, condition: Value) {
        if let Some(statement) = self.0.iter_mut().find(|statement| statement["Sid"] == sid) {
            statement["Condition"] = condition;
        }
    }

    fn remove_statement(&mut self, sid: &str) {
        self.0.retain(|statement| statement["Sid"] != sid);
    }

    fn add_statement(&mut self, effect: &str, operations: &[&str], condition: Value) {
        let actions: Vec<_> = operations
            .iter()
            .map(|operation| format!("bedrock-agentcore:{operation}"))
            .collect();
        self.0.push(
            json!({ "Effect": effect, "Action": actions, "Resource": "*", "Condition": condition }),
        );
    }
}
