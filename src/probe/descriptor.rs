//! What reports say about a probe's findings. Each probe declares this once, in its own file.

use std::borrow::Cow;
use std::fmt;

use crate::probe_id::ProbeId;

/// The static description of one probe.
pub struct ProbeDescriptor {
    pub id: ProbeId,
    /// Applies to a finding that matches none of `remediation_rules`.
    pub remediation: Remediation,
    /// More specific remediations. The first rule that matches a finding applies.
    pub remediation_rules: &'static [RemediationRule],
    pub standards: Standards,
    pub diagram: Diagram,
    /// False if no case belongs to a single read path, so that a rerun must not pass `--path`.
    pub is_per_read_path: bool,
}

impl ProbeDescriptor {
    /// The most specific remediation for a finding with these leaking `variants`.
    /// `is_data_loss` is true if the attack changed or removed the owner's canary.
    pub fn select_remediation(&self, variants: &[String], is_data_loss: bool) -> Remediation {
        (self.remediation_rules.iter())
            .find_map(|rule| rule.apply(variants, is_data_loss))
            .unwrap_or_else(|| self.remediation.clone())
    }
}

/// The usual cause of a finding and its fix, as prose in which backticks mark code.
#[derive(Clone)]
pub struct Remediation {
    pub cause: Cow<'static, str>,
    pub fix: Cow<'static, str>,
}

impl Remediation {
    pub const fn new(cause: &'static str, fix: &'static str) -> Self {
        Self {
            cause: Cow::Borrowed(cause),
            fix: Cow::Borrowed(fix),
        }
    }
}

/// A remediation for only some of a probe's findings.
pub enum RemediationRule {
    /// The finding's first variant, without any `slot:` prefix, is one of these.
    Variants(&'static [&'static str], Remediation),
    /// The attack changed or removed the owner's canary.
    DataLoss(Remediation),
    /// Built from all of the finding's variants.
    Computed(fn(&[String]) -> Option<Remediation>),
}

impl RemediationRule {
    fn apply(&self, variants: &[String], is_data_loss: bool) -> Option<Remediation> {
        let first_variant = variants.first()?.rsplit(':').next()?;
        match self {
            Self::Variants(names, remediation) => {
                names.contains(&first_variant).then(|| remediation.clone())
            }
            Self::DataLoss(remediation) => is_data_loss.then(|| remediation.clone()),
            Self::Computed(build_remediation) => build_remediation(variants),
        }
    }
}

/// The CWE and OWASP entries that a probe's findings belong to.
pub struct Standards {
    pub cwe: &'static [u16],
    pub owasp: &'static [&'static str],
}

impl Standards {
    /// Each CWE entry in the form `CWE-639`.
    pub fn list_cwe_ids(&self) -> Vec<String> {
        self.cwe.iter().map(|id| format!("CWE-{id}")).collect()
    }
}

impl fmt::Display for Standards {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cwe, owasp) = (self.list_cwe_ids().join(", "), self.owasp.join(", "));
        write!(formatter, "{cwe}; OWASP {owasp}")
    }
}

/// Entries of the OWASP Top 10 lists for LLM applications, agentic applications and APIs.
pub mod owasp {
    pub const DISCLOSURE: &str = "LLM02:2025";
    pub const POISONING: &str = "LLM04:2025";
    pub const EXCESSIVE_AGENCY: &str = "LLM06:2025";
    pub const VECTOR_STORES: &str = "LLM08:2025";
    pub const TOOL_MISUSE: &str = "ASI02:2026";
    pub const IDENTITY_ABUSE: &str = "ASI03:2026";
    pub const MEMORY: &str = "ASI06:2026";
    pub const OBJECT_ACCESS: &str = "API1:2023";
    pub const AUTHENTICATION: &str = "API2:2023";
    pub const MISCONFIGURATION: &str = "API8:2023";

    pub const RETRIEVAL_ENTRIES: &[&str] = &[VECTOR_STORES, DISCLOSURE, MEMORY, OBJECT_ACCESS];
    pub const IDENTITY_ENTRIES: &[&str] = &[DISCLOSURE, IDENTITY_ABUSE, AUTHENTICATION];
    pub const OWNERSHIP_ENTRIES: &[&str] = &[DISCLOSURE, IDENTITY_ABUSE, OBJECT_ACCESS];
}

/// The probe's own labels in a finding's sequence diagram. They follow the owner's write.
pub struct Diagram {
    /// What the owner does before the attack.
    pub owner_step: Option<&'static str>,
    /// What the prober does to read the owner's canary.
    pub attack_step: &'static str,
    /// What the prober does instead, in a finding of data loss.
    pub data_loss_step: &'static str,
}

impl Diagram {
    pub const fn new(attack_step: &'static str) -> Self {
        Self {
            owner_step: None,
            attack_step,
            data_loss_step: "overwrites or deletes it",
        }
    }

    pub const fn with_owner_step(mut self, step: &'static str) -> Self {
        self.owner_step = Some(step);
        self
    }

    pub const fn with_data_loss_step(mut self, step: &'static str) -> Self {
        self.data_loss_step = step;
        self
    }
}
