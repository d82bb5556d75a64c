//! The namespace layouts and strategies of the account's memories.

use serde_json::{Value, json};

use super::identity::ACCOUNT_ID;

pub struct NamespaceLayout {
    pub id: &'static str,
    pub strategies: &'static [MemoryStrategy],
    /// Custom namespace variables: the tenant's, then the user's.
    pub variables: &'static [&'static str],
    /// The namespace subtrees that a correct policy allows an actor to access.
    pub roots: &'static [&'static str],
    /// A customer-managed KMS key, which each caller must be allowed to use.
    pub key_arn: Option<&'static str>,
    /// The `regexPattern` of each custom variable.
    pub variable_pattern: Option<&'static str>,
}

pub struct MemoryStrategy {
    pub id: &'static str,
    kind: &'static str,
    template: &'static str,
    reflection: Option<&'static str>,
    status: &'static str,
}

const fn define_strategy(
    id: &'static str,
    kind: &'static str,
    template: &'static str,
) -> MemoryStrategy {
    MemoryStrategy {
        id,
        kind,
        template,
        reflection: None,
        status: "ACTIVE",
    }
}

const fn define_facts_strategy(template: &'static str) -> MemoryStrategy {
    define_strategy("facts-strategy01", "SEMANTIC", template)
}

const PER_ACTOR: NamespaceLayout = NamespaceLayout {
    id: "facts-0000000001",
    strategies: &[define_facts_strategy("/actor/{actorId}/facts/")],
    variables: &[],
    roots: &["/actor/{actorId}"],
    variable_pattern: None,
    key_arn: None,
};

/// The first layout also applies to every memory id that is not listed.
pub static LAYOUTS: [NamespaceLayout; 9] = [
    PER_ACTOR,
    NamespaceLayout {
        id: "summaries-0000000002",
        strategies: &[define_strategy(
            "summaries-strategy02",
            "SUMMARIZATION",
            "/actor/{actorId}/summaries/{sessionId}/",
        )],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "inverted-0000000003",
        strategies: &[
            define_facts_strategy("/facts/{actorId}/"),
            define_strategy(
                "preferences-strategy03",
                "USER_PREFERENCE",
                "/preferences/{actorId}/",
            ),
        ],
        roots: &["/facts/{actorId}", "/preferences/{actorId}"],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "pooled-0000000004",
        strategies: &[
            define_facts_strategy("/pool/facts/"),
            MemoryStrategy {
                reflection: Some("/pool/reflections/"),
                ..define_strategy(
                    "episodes-strategy04",
                    "EPISODIC",
                    "/actor/{actorId}/episodes/{sessionId}/",
                )
            },
        ],
        roots: &["/actor/{actorId}", "/pool"],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "noslash-0000000005",
        strategies: &[define_facts_strategy("/actor/{actorId}")],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "variables-0000000006",
        strategies: &[define_facts_strategy("/tenant/{tenant}/user/{user}/facts/")],
        variables: &["tenant", "user"],
        roots: &["/tenant/{tenant}/user/{user}"],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "encrypted-0000000007",
        key_arn: Some(
            "arn:aws:kms:us-east-1:123456789012:key/00000000-0000-0000-0000-000000000007",
        ),
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "support-0000000008",
        strategies: &[
            define_facts_strategy("/actor/{actorId}/facts/"),
            define_strategy(
                "preferences-strategy03",
                "USER_PREFERENCE",
                "/actor/{actorId}/preferences/",
            ),
            define_strategy(
                "summaries-strategy02",
                "SUMMARIZATION",
                "/actor/{actorId}/summaries/{sessionId}/",
            ),
        ],
        ..PER_ACTOR
    },
    NamespaceLayout {
        id: "restricted-0000000009",
        strategies: &[
            define_facts_strategy("/tenant/{tenant}/user/{user}/facts/"),
            MemoryStrategy {
                status: "CREATING",
                ..define_strategy(
                    "preferences-strategy03",
                    "USER_PREFERENCE",
                    "/actor/{actorId}/preferences/",
                )
            },
        ],
        variables: &["tenant", "user"],
        variable_pattern: Some("[a-z]+"),
        roots: &["/tenant/{tenant}/user/{user}"],
        ..PER_ACTOR
    },
];

impl NamespaceLayout {
    pub fn find_index(memory_id: &str) -> usize {
        LAYOUTS
            .iter()
            .position(|layout| layout.id == memory_id)
            .unwrap_or(0)
    }

    pub fn from_memory_id(memory_id: &str) -> &'static Self {
        &LAYOUTS[Self::find_index(memory_id)]
    }

    pub fn lacks_trailing_slash(&self) -> bool {
        self.strategies
            .iter()
            .any(|strategy| !strategy.template.ends_with('/'))
    }
}

impl MemoryStrategy {
    /// The namespace templates that this strategy writes extracted records to.
    pub fn templates(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.template).chain(self.reflection)
    }

    pub fn to_json(&self) -> Value {
        let mut json = json!({
            "strategyId": self.id,
            "name": strip_id_suffix(self.id),
            "type": self.kind,
            "status": self.status,
            "namespaces": [self.template],
            "namespaceTemplates": [self.template],
        });
        if let Some(template) = self.reflection {
            json["configuration"]["reflection"]["episodicReflectionConfiguration"] =
                json!({ "namespaces": [template], "namespaceTemplates": [template] });
        }
        json
    }
}

pub fn format_memory_arn(id: &str) -> String {
    format!("arn:aws:bedrock-agentcore:us-east-1:{ACCOUNT_ID}:memory/{id}")
}

pub fn strip_id_suffix(id: &str) -> &str {
    id.rsplit_once('-').map_or(id, |(name, _)| name)
}
