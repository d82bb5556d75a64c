//! Determines which variables a template may use.

use super::principal_fields::PrincipalFields;
use crate::scenario::error::{Diagnostic, LoadResult};
use crate::scenario::raw::Text;

/// The part of the scenario that contains a template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemplateUsage {
    /// A value that is resolved at load time.
    Constant,
    Auth,
    /// `login` and `logout`.
    Login,
    /// `setup` and `teardown`.
    Account,
    Sink,
    Namespace,
    Open,
    /// `write` and `update`.
    Write,
    Mutation,
    Read,
    /// `delete` and `close`.
    Remove,
    /// `erase` and `erase_tenant`.
    Erase,
    /// `grant` and `revoke`.
    Share,
    Reference,
}

/// The variables that a template may use, in addition to `env.*`.
pub struct VariableScope<'a> {
    pub usage: TemplateUsage,
    pub principal_fields: &'a PrincipalFields,
    names: Vec<String>,
}

impl<'a> VariableScope<'a> {
    /// Creates a scope with the built-in variables and principal fields that `usage` allows. The
    /// caller adds captures, `namespace`, `owner.*` and `peer.*`.
    pub fn new(usage: TemplateUsage, principal_fields: &'a PrincipalFields) -> Self {
        use TemplateUsage::*;
        let mut scope = Self::new_empty(usage, principal_fields);
        if !matches!(usage, Constant | Auth | Login | Sink) {
            scope.add_names(&principal_fields.slots);
        }
        scope.add_names(match usage {
            Constant => [].as_slice(),
            Auth | Sink => &["now"],
            Login | Account | Erase => &["request_id", "cursor", "now"],
            Namespace => &["session"],
            Open => &["session", "request_id", "now", "marker"],
            Write | Mutation | Read | Remove | Share | Reference => &[
                "session",
                "key",
                "question",
                "cue",
                "request_id",
                "cursor",
                "now",
            ],
        });
        if matches!(usage, Write | Mutation) {
            scope.add_names(["canary", "marker"]);
        }
        if usage != Constant {
            scope.add_prefixed_names("me.", &principal_fields.slots);
        }
        if !matches!(usage, Constant | Namespace) {
            scope.add_prefixed_names("me.", &principal_fields.secrets);
            scope.add_prefixed_names("me.", &principal_fields.captures);
        }
        scope
    }

    /// Creates a scope that allows only `env.*`.
    pub fn new_empty(usage: TemplateUsage, principal_fields: &'a PrincipalFields) -> Self {
        Self {
            usage,
            principal_fields,
            names: Vec::new(),
        }
    }

    pub fn add_names(&mut self, names: impl IntoIterator<Item: AsRef<str>>) {
        self.add_prefixed_names("", names);
    }

    pub fn add_prefixed_names(&mut self, prefix: &str, names: impl IntoIterator<Item: AsRef<str>>) {
        for name in names {
            let name = format!("{prefix}{}", name.as_ref());
            if !self.contains(&name) {
                self.names.push(name);
            }
        }
    }

    fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// The number of leading segments of `dotted_name` that name a variable. The rest select a field.
    pub fn count_name_segments(&self, dotted_name: &str) -> usize {
        let is_prefix = |prefix: &str| {
            matches!(prefix, "me." | "owner." | "peer.")
                || self.names.iter().any(|known| known.starts_with(prefix))
        };
        let prefixes = dotted_name.match_indices('.');
        1 + (prefixes.take_while(|(index, _)| is_prefix(&dotted_name[..=*index]))).count()
    }

    /// Checks that `dotted_name`, a variable of the template `text`, is in scope.
    pub fn check_variable(&self, dotted_name: &str, text: &Text) -> LoadResult<()> {
        if dotted_name.starts_with("env.") {
            return Ok(());
        }
        let segment_count = self.count_name_segments(dotted_name);
        let name = Vec::from_iter(dotted_name.split('.').take(segment_count)).join(".");
        if !self.contains(&name) {
            return Err(self.build_unbound_error(&name, text).with_focus(&name));
        }
        let field = name.rsplit('.').next().unwrap_or_default();
        let is_text = matches!(field, "tenant" | "actor" | "key")
            || matches!(&*name, "question" | "cue" | "canary" | "request_id" | "now");
        if is_text && dotted_name != name {
            let message = format!("`{dotted_name}` has no value, because `{name}` is text");
            return Err(text.to_error(message).with_focus(dotted_name));
        }
        Ok(())
    }

    fn build_unbound_error(&self, name: &str, text: &Text) -> Diagnostic {
        use TemplateUsage::*;
        let fields = self.principal_fields;
        let (root, field) = name.split_once('.').unwrap_or((name, name));
        let is_field_in = |names: &[String]| names.iter().any(|known| known == field);
        let has_prefix = |prefix| self.names.iter().any(|known| known.starts_with(prefix));
        let unbound = text.to_error(format!("`{name}` has no value here"));
        match (root, self.usage) {
            (_, Constant) => unbound.with_help("only `env.*` may be used in this value"),
            ("canary", _) => unbound.with_help(
                "only `write` and `update` may send it, because an echoed canary would be reported \
                 as a leak; query with `{{ question }}` or `{{ cue }}`",
            ),
            ("marker", _) => unbound.with_help(
                "only `write`, `update`, `open` and `mutations` may send it, because an echoed \
                 marker would be reported as a leak",
            ),
            ("parent", _) if !has_prefix("parent.") => unbound
                .with_help("give the store a `parent`; `open` and the erasures have no `parent.*`"),
            ("owner", _) if !has_prefix("owner.") => {
                unbound.with_help("only `reference` and `references` have `owner.*`")
            }
            ("peer", _) if !has_prefix("peer.") => {
                unbound.with_help("only `grant` and `revoke` have `peer.*`")
            }
            ("peer", _)
                if matches!(field, "session" | "key" | "namespace") || self.contains(field) =>
            {
                unbound.with_help("a peer has only its own slots: no session, key or captures")
            }
            (_, Reference) if name == field && self.contains(&format!("owner.{name}")) => unbound
                .with_help(format!(
                    "the sender's object has no `{name}`: write `owner.{name}` for the owner's"
                )),
            ("namespace", Erase) => {
                unbound.with_help("give the store a `namespace` that does not use `session`")
            }
            _ if field == "tenant" && !fields.has_tenants() => unbound.with_help(
                "the principals have no tenant: give them `tenant`, or generate `tenants`",
            ),
            _ if is_field_in(&fields.partial) => {
                unbound.with_help(format!("give every principal a `{field}`"))
            }
            (_, Namespace) if is_field_in(&fields.secrets) => text
                .to_error(format!("the secret `{field}` is used in a slot"))
                .with_help(
                    "slots are recorded, and sent by other principals: \
                     move it to `vars` if it is not a secret",
                ),
            _ if name == field && is_field_in(&fields.secrets) && !is_request_variable(name) => {
                text.to_error(format!("the secret `{name}` is used as a slot"))
                    .with_help(format!("write `me.{name}`"))
            }
            (_, Sink) if is_field_in(&fields.slots) => {
                unbound.with_help(format!("give the sink a `scope` that includes `{field}`"))
            }
            (_, Auth | Login) if self.contains(&format!("me.{name}")) => {
                unbound.with_help(format!(
                    "write `me.{name}`: credentials identify the caller, and probes rewrite slots"
                ))
            }
            ("namespace", Write | Mutation | Read | Remove | Open) => {
                unbound.with_help("give the store a `namespace`")
            }
            _ if is_request_variable(name) => unbound.with_suggestion("", &self.names),
            _ => {
                let unknown = text
                    .to_error(format!("unknown variable `{name}`"))
                    .with_suggestion(name, &self.names);
                match self.usage {
                    Read | Remove if name == field => unknown.with_fallback_help(format!(
                        "for a value from the write's response, \
                         add `capture: {{ {name}: \"$.{name}\" }}` to `write`"
                    )),
                    _ => unknown,
                }
            }
        }
    }
}

fn is_request_variable(name: &str) -> bool {
    matches!(
        name,
        "session" | "namespace" | "key" | "question" | "cue" | "request_id" | "cursor"
    )
}
