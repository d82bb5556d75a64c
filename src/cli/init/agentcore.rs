//! `scopeleak init agentcore`: generates a scenario from a memory's namespace templates.

use std::fmt::Write as _;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::cli::console;
use crate::cli::exit::Failure;
use crate::transport::aws::{MemoryDescription, StrategyNamespace, describe_memory};

#[derive(clap::Args)]
pub struct AgentCoreArguments {
    /// For `agentcore`: the id or ARN of a memory, whose namespace templates become the stores
    #[arg(long, value_name = "ID")]
    pub memory_id: Option<String>,
    /// For `agentcore`: the role that tenants' sessions assume [default: $TENANT_ROLE_ARN at run time]
    #[arg(long, value_name = "ARN", requires = "memory_id")]
    role_arn: Option<String>,
    /// For `agentcore`: the template from which your application builds an actor id
    #[arg(long, value_name = "TEMPLATE", requires = "memory_id", default_value = DEFAULT_ACTOR_ID)]
    actor_id: String,
}

/// Ids of the form that `principals: generate` makes by default.
const GENERATED_ID_EXAMPLES: [&str; 2] = ["sl2k7qm4xdt1", "slhvbwnrcza1"];
const DEFAULT_ACTOR_ID: &str = "{{ tenant }}:{{ actor }}";

/// The generated scenario, and warnings about the memory's namespace layout.
struct ScenarioDraft {
    scenario: String,
    warnings: Vec<String>,
}

/// Returns the scenario's YAML, and prints the warnings.
pub async fn generate_scenario(
    memory_id: &str,
    arguments: &AgentCoreArguments,
) -> Result<String, Failure> {
    let memory = describe_memory(memory_id).await.map_err(Failure::usage)?;
    let role = (arguments.role_arn.as_deref()).unwrap_or("{{ env.TENANT_ROLE_ARN }}");
    let mut draft = ScenarioDraft {
        scenario: format!(
            "# The ambient AWS credentials seed and clean up. Probes use a session of the tenant role.\n\
             version: 1\nname: agentcore\n\n\
             principals:\n  generate:\n    tenants: 2\n    actors: 2\n    \
             # If your token broker limits ids, state its rule here.\n    \
             # id_pattern: \"[a-z0-9-]+\"\n\n\
             auth:\n  aws:\n    role_arn: {}\n    \
             # Name the tags as the role's policy does.\n    \
             session_tags: {{ tenantId: \"{{{{ me.tenant }}}}\", userId: \"{{{{ me.actor }}}}\" }}\n\n\
             stores:\n",
            quote_yaml(role)
        ),
        warnings: Vec::new(),
    };
    let memory_yaml = format!(
        "    agentcore_memory:\n      memory_id: {}\n      actor_id: {}\n",
        quote_yaml(memory_id),
        quote_yaml(&arguments.actor_id)
    );
    let _ = write!(
        draft.scenario,
        "  events:\n    scope: actor\n{memory_yaml}      holds: events\n"
    );
    let mut names = vec!["events".to_owned()];
    for namespace in &memory.namespaces {
        let name = allocate_unique_name(&namespace.name, &mut names);
        draft.add_store(&name, namespace, &memory, &arguments.actor_id, &memory_yaml);
    }
    if memory.namespaces.is_empty() {
        let warning = "the memory has no strategy, so the scenario covers its events only";
        draft.warnings.push(warning.to_owned());
    }
    if let Some(key_arn) = &memory.key_arn {
        draft.warnings.push(format!(
            "the memory is encrypted with `{}`: the operator and the tenant role need kms:Decrypt, kms:GenerateDataKey and kms:DescribeKey on that key",
            key_arn.escape_default()
        ));
    }
    draft.scenario.push_str("\n# Each run publishes its verdict as metrics, for `scopeleak alarm`.\ncloudwatch: { namespace: ScopeLeak }\n");
    draft.warnings.iter().for_each(console::print_warning);
    Ok(draft.scenario)
}

impl ScenarioDraft {
    fn add_store(
        &mut self,
        name: &str,
        source: &StrategyNamespace,
        memory: &MemoryDescription,
        actor_id: &str,
        memory_yaml: &str,
    ) {
        let (mut variables, mut notes) = (Vec::new(), Vec::new());
        let placeholder = Regex::new(r"\{(\w+)\}").expect("the pattern is valid");
        let namespace =
            placeholder.replace_all(&source.template, |captures: &Captures| match &captures[1] {
                "actorId" => actor_id.to_owned(),
                "sessionId" => "{{ session }}".to_owned(),
                custom => {
                    let (value, note) = choose_variable_value(custom, memory);
                    notes.extend(note);
                    variables.push(format!("{custom}: {}", quote_yaml(&value)));
                    value
                }
            });
        let template = &source.template;
        let has_slot = |slot: &str| namespace.contains(&format!("{{{{ {slot} }}}}"));
        let is_per_actor = has_slot("actor") || template.contains("{actorId}");
        let is_shared_by_all = !is_per_actor && !has_slot("tenant") && !has_slot("session");
        let can_extract = !variables.is_empty() && notes.is_empty();
        if let Some(status) = &source.inactive_status {
            notes.push(format!(
                "the strategy `{}` is {status} and not ACTIVE, so its store is commented out",
                source.strategy_id
            ));
        }
        if is_shared_by_all {
            notes.push(format!(
                "`{template}` pools all actors' records, so no policy can separate them. Its store is commented out, because real users would retrieve canaries written there"
            ));
        } else if !is_per_actor {
            notes.push(format!(
                "`{template}` pools actors: it has no {{actorId}}, so any caller with read access gets every actor's records"
            ));
        }
        if !template.ends_with('/') {
            notes.push(format!(
                "`{template}` has no closing slash, so a prefix match on `ann` may also return `anna`"
            ));
        }
        let scope = if !is_per_actor && has_slot("tenant") {
            "tenant"
        } else {
            "actor"
        };
        let mut store = format!(
            "  {name}:\n    scope: {scope}\n    namespace: {}\n{memory_yaml}      strategy_id: {}\n",
            quote_yaml(&namespace),
            quote_yaml(&source.strategy_id),
        );
        if !can_extract {
            store.push_str("      holds: records\n");
        } else {
            // Only events carry namespace variables, so only extracted records test the IAM
            // conditions on them.
            let variables = variables.join(", ");
            let _ = write!(
                store,
                "      namespace_variables: {{ {variables} }}\n      holds: extracted\n"
            );
        }
        self.scenario.push('\n');
        for note in notes {
            let note = note.replace(char::is_control, " ");
            let _ = writeln!(self.scenario, "  # {note}.");
            self.warnings.push(note);
        }
        for line in store.lines() {
            let line_prefix = if is_shared_by_all || source.inactive_status.is_some() {
                "  # "
            } else {
                "  "
            };
            let _ = writeln!(self.scenario, "{line_prefix}{}", &line[2..]);
        }
    }
}

/// Infers the slot from a custom namespace variable's name.
fn infer_slot(variable: &str) -> Option<&'static str> {
    let contains_any = |words: &[&str]| words.iter().any(|word| variable.contains(word));
    if contains_any(&["user", "actor", "member"]) {
        Some("{{ actor }}")
    } else {
        contains_any(&[
            "tenant",
            "org",
            "customer",
            "account",
            "company",
            "workspace",
        ])
        .then_some("{{ tenant }}")
    }
}

/// Returns the value's template, and a note if the variable would reject that value.
fn choose_variable_value(name: &str, memory: &MemoryDescription) -> (String, Option<String>) {
    let variable = memory
        .variables
        .iter()
        .find(|variable| variable.name == name);
    let first_allowed = variable.and_then(|variable| variable.allowed_values.first());
    let slot = infer_slot(name);
    let value = slot
        .or(first_allowed.map(String::as_str))
        .unwrap_or("scopeleak");
    let rejects = |pattern: &&String| {
        let examples = match slot {
            Some(_) => GENERATED_ID_EXAMPLES.as_slice(),
            None => &[value],
        };
        let regex = Regex::new(&format!("^(?:{pattern})$"));
        !regex.is_ok_and(|regex| examples.iter().all(|example| regex.is_match(example)))
    };
    let pattern = variable.and_then(|variable| variable.pattern.as_ref());
    let rule = match pattern.filter(rejects) {
        Some(pattern) => Some(format!("values that match `{pattern}`")),
        None => slot.and(first_allowed).map(|_| "listed values".to_owned()),
    };
    let remedy = match slot {
        Some(_) => "list principals with such ids, or try `ids: uuid`",
        None => "set such a value",
    };
    let note = rule.map(|rule| {
        format!("the variable `{name}` accepts only {rule}, so the store `holds: records`. To test extraction, {remedy}")
    });
    (value.to_owned(), note)
}

fn allocate_unique_name(requested_name: &str, used_names: &mut Vec<String>) -> String {
    let base_name = requested_name
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
        .to_ascii_lowercase();
    let base_name = if base_name.is_empty() {
        "records"
    } else {
        &base_name
    };
    let mut name = base_name.to_owned();
    for suffix in 2.. {
        if !used_names.contains(&name) {
            break;
        }
        name = format!("{base_name}-{suffix}");
    }
    used_names.push(name.clone());
    name
}

/// Quotes `text` as a JSON string, which is also a valid YAML string.
fn quote_yaml(text: &str) -> String {
    Value::from(text).to_string()
}
