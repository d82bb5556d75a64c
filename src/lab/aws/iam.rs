//! Evaluates IAM policy documents: an explicit Deny overrides any Allow, and the default is deny.

use serde_json::{Map, Value};

/// The action, resource and condition keys of a request to authorise.
pub struct IamRequest<'a> {
    pub action: &'a str,
    pub resource: &'a str,
    /// Condition keys. A key with several values is repeated.
    pub context: &'a [(String, String)],
}

impl IamRequest<'_> {
    fn get_values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.context.iter();
        pairs.filter_map(move |(name, value)| name.eq_ignore_ascii_case(key).then_some(&**value))
    }
}

/// The statements of one or more policy documents.
#[derive(Clone)]
pub struct Policy(Vec<PolicyStatement>);

#[derive(Clone)]
struct PolicyStatement {
    is_allow: bool,
    actions: PatternSet,
    /// Absent in a trust policy.
    resources: Option<PatternSet>,
    conditions: Vec<Condition>,
}

#[derive(Clone)]
struct PatternSet {
    patterns: Vec<String>,
    negated: bool,
}

#[derive(Clone)]
struct Condition {
    key: String,
    comparison: ConditionOperator,
    values: PatternSet,
    for_all_values: bool,
    for_any_value: bool,
    if_exists: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ConditionOperator {
    Equals,
    EqualsIgnoreCase,
    Like,
    Null,
}

impl Policy {
    /// Parses a policy document. Fails on any element that the evaluator does not support.
    pub fn parse(document: &Value) -> Result<Self, String> {
        if document["Version"] != "2012-10-17" {
            return Err(
                r#""Version" must be "2012-10-17": older policies do not support variables"#.into(),
            );
        }
        let statements = document.get("Statement").ok_or(r#"no "Statement""#)?;
        let numbered = as_list(statements).iter().zip(1..);
        let parsed = numbered.map(|(statement, number)| {
            PolicyStatement::parse(statement)
                .map_err(|error| format!("statement {number}: {error}"))
        });
        parsed.collect::<Result<_, _>>().map(Self)
    }

    /// Appends the statements of `other`, as when both policies are attached to one role.
    pub fn with_statements_of(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    pub fn allows(&self, request: &IamRequest) -> bool {
        let mut applicable = self
            .0
            .iter()
            .filter(|statement| statement.applies_to(request))
            .peekable();
        applicable.peek().is_some() && applicable.all(|statement| statement.is_allow)
    }
}

impl PolicyStatement {
    fn parse(statement: &Value) -> Result<Self, String> {
        const KEYS: [&str; 8] = [
            "Sid",
            "Effect",
            "Principal",
            "Action",
            "NotAction",
            "Resource",
            "NotResource",
            "Condition",
        ];
        let fields = require_object(statement, "a statement")?;
        if let Some(key) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
            return Err(format!("unknown key {key:?}"));
        }
        let is_allow = match statement["Effect"].as_str() {
            Some("Allow") => true,
            Some("Deny") => false,
            _ => return Err(r#""Effect" must be "Allow" or "Deny""#.into()),
        };
        let mut actions = PatternSet::parse(statement, "Action").ok_or(r#"no "Action""#)?;
        actions
            .patterns
            .iter_mut()
            .for_each(|action| action.make_ascii_lowercase());
        let resources = PatternSet::parse(statement, "Resource");
        if resources.is_none() && !fields.contains_key("Principal") {
            return Err(r#"no "Resource""#.into());
        }
        let mut conditions = Vec::new();
        if let Some(operators) = fields.get("Condition") {
            for (operator, keys) in require_object(operators, "Condition")? {
                for (key, values) in require_object(keys, operator)? {
                    conditions.push(Condition::parse(operator, key, values)?);
                }
            }
        }
        Ok(Self {
            is_allow,
            actions,
            resources,
            conditions,
        })
    }

    fn applies_to(&self, request: &IamRequest) -> bool {
        let is_match = |selector: &PatternSet, text| {
            selector.matches_text(text, ConditionOperator::Like, request)
        };
        let action = request.action.to_ascii_lowercase();
        is_match(&self.actions, &action)
            && self
                .resources
                .as_ref()
                .is_none_or(|resources| is_match(resources, request.resource))
            && self
                .conditions
                .iter()
                .all(|condition| condition.evaluate(request))
    }
}

impl PatternSet {
    fn parse(statement: &Value, key: &str) -> Option<Self> {
        let positive = statement.get(key).map(|values| Self::new(values, false));
        positive.or_else(|| Some(Self::new(statement.get(format!("Not{key}"))?, true)))
    }

    fn new(values: &Value, negated: bool) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let patterns = as_list(values).iter().map(text).collect();
        Self { patterns, negated }
    }

    fn matches_text(
        &self,
        text: &str,
        comparison: ConditionOperator,
        request: &IamRequest,
    ) -> bool {
        let mut patterns = self.patterns.iter().filter_map(|pattern| {
            substitute_variables(pattern, comparison == ConditionOperator::Like, request)
        });
        let ignore_case = comparison == ConditionOperator::EqualsIgnoreCase;
        patterns.any(|tokens| matches_tokens(&tokens, text, ignore_case)) != self.negated
    }
}

impl Condition {
    fn parse(operator: &str, key: &str, values: &Value) -> Result<Self, String> {
        let for_all = operator.strip_prefix("ForAllValues:");
        let for_any = operator.strip_prefix("ForAnyValue:");
        let name = for_all.or(for_any).unwrap_or(operator);
        let if_exists = name.strip_suffix("IfExists");
        let (comparison, negated) = match if_exists.unwrap_or(name) {
            "StringEquals" => (ConditionOperator::Equals, false),
            "StringNotEquals" => (ConditionOperator::Equals, true),
            "StringEqualsIgnoreCase" | "Bool" => (ConditionOperator::EqualsIgnoreCase, false),
            "StringNotEqualsIgnoreCase" => (ConditionOperator::EqualsIgnoreCase, true),
            "StringLike" | "ArnLike" | "ArnEquals" => (ConditionOperator::Like, false),
            "StringNotLike" | "ArnNotLike" | "ArnNotEquals" => (ConditionOperator::Like, true),
            "Null" if operator == "Null" => (ConditionOperator::Null, false),
            _ => {
                return Err(format!(
                    "the lab evaluates String, Arn, Bool and Null conditions, not {operator:?}"
                ));
            }
        };
        Ok(Self {
            key: key.into(),
            comparison,
            values: PatternSet::new(values, negated),
            for_all_values: for_all.is_some(),
            for_any_value: for_any.is_some(),
            if_exists: if_exists.is_some(),
        })
    }

    fn evaluate(&self, request: &IamRequest) -> bool {
        let mut actual = request.get_values(&self.key).peekable();
        let is_absent = actual.peek().is_none();
        let is_match = |value| self.values.matches_text(value, self.comparison, request);
        if self.comparison == ConditionOperator::Null {
            is_match(if is_absent { "true" } else { "false" })
        } else if is_absent {
            self.if_exists || self.for_all_values || (self.values.negated && !self.for_any_value)
        } else if self.for_all_values {
            actual.all(is_match)
        } else {
            actual.any(is_match)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PatternToken {
    Literal(char),
    AnyCharacter,
    AnySequence,
}

fn tokenize_pattern(pattern: &str, allow_wildcards: bool) -> impl Iterator<Item = PatternToken> {
    pattern.chars().map(move |character| match character {
        '*' if allow_wildcards => PatternToken::AnySequence,
        '?' if allow_wildcards => PatternToken::AnyCharacter,
        _ => PatternToken::Literal(character),
    })
}

/// Substitutes policy variables, whose values are literals. Returns `None`, which matches nothing,
/// if a variable has no value.
fn substitute_variables(
    mut pattern: &str,
    allow_wildcards: bool,
    request: &IamRequest,
) -> Option<Vec<PatternToken>> {
    let mut expanded = Vec::new();
    while let Some((before, rest)) = pattern.split_once("${") {
        let (variable, after) = rest.split_once('}')?;
        let value = match variable.split_once(',') {
            Some((key, default)) => request
                .get_values(key.trim())
                .next()
                .unwrap_or(default.trim().trim_matches('\'')),
            None if matches!(variable, "*" | "?" | "$") => variable,
            None => request.get_values(variable).next()?,
        };
        expanded.extend(
            tokenize_pattern(before, allow_wildcards).chain(tokenize_pattern(value, false)),
        );
        pattern = after;
    }
    expanded.extend(tokenize_pattern(pattern, allow_wildcards));
    Some(expanded)
}

/// True if `text` matches `pattern`, in which `?` is any character and `*` any sequence, including
/// slashes.
pub fn is_like(pattern: &str, text: &str) -> bool {
    matches_tokens(
        &tokenize_pattern(pattern, true).collect::<Vec<_>>(),
        text,
        false,
    )
}

fn matches_tokens(pattern: &[PatternToken], text: &str, ignore_case: bool) -> bool {
    let text: Vec<char> = text.chars().collect();
    let (mut token_index, mut position, mut backtrack_point) = (0, 0, None);
    while position < text.len() {
        let is_match = match pattern.get(token_index) {
            Some(PatternToken::AnySequence) => {
                token_index += 1;
                backtrack_point = Some((token_index, position));
                continue;
            }
            Some(PatternToken::AnyCharacter) => true,
            Some(PatternToken::Literal(expected)) if ignore_case => {
                expected.eq_ignore_ascii_case(&text[position])
            }
            Some(PatternToken::Literal(expected)) => *expected == text[position],
            None => false,
        };
        (token_index, position) = match &mut backtrack_point {
            _ if is_match => (token_index + 1, position + 1),
            Some((resume_index, start)) => {
                *start += 1;
                (*resume_index, *start)
            }
            None => return false,
        };
    }
    pattern[token_index..]
        .iter()
        .all(|token_index| *token_index == PatternToken::AnySequence)
}

fn as_list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn require_object<'a>(value: &'a Value, name: &str) -> Result<&'a Map<String, Value>, String> {
    value
        .as_object()
        .ok_or_else(|| format!("{name} must be an object"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn allows(statements: Value, context: &[(&str, &str)]) -> bool {
        let document = json!({ "Version": "2012-10-17", "Statement": statements });
        let context: Vec<_> = context
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        Policy::parse(&document).unwrap().allows(&IamRequest {
            action: "svc:Read",
            resource: "arn:a/b",
            context: &context,
        })
    }

    fn evaluate(condition: &Value, context: &[(&str, &str)]) -> bool {
        allows(
            json!({ "Effect": "Allow", "Action": "SVC:re*", "Resource": "*", "Condition": condition }),
            context,
        )
    }

    #[test]
    fn evaluates_operators_on_matching_different_and_missing_values() {
        for (operator, value, expected) in [
            ("StringEquals", "ann", [true, false, false]),
            ("StringEquals", "a*", [false, false, false]),
            ("StringEquals", "ANN", [false, false, false]),
            ("StringEqualsIgnoreCase", "ANN", [true, false, false]),
            ("StringNotEquals", "ann", [false, true, true]),
            ("StringLike", "a?*", [true, false, false]),
            ("StringNotLike", "a*", [false, true, true]),
            ("StringLikeIfExists", "a*", [true, false, true]),
            ("ForAllValues:StringEquals", "ann", [true, false, true]),
            ("ForAnyValue:StringNotEquals", "ann", [false, true, false]),
            ("Null", "true", [false, false, true]),
            ("Null", "false", [true, true, false]),
        ] {
            let condition = json!({ operator: { "svc:Key": value } });
            let contexts: [&[_]; 3] = [&[("svc:key", "ann")], &[("svc:key", "bob")], &[]];
            assert_eq!(
                contexts.map(|context| evaluate(&condition, context)),
                expected,
                "{operator} {value}"
            );
        }
    }

    #[test]
    fn substitutes_variables_as_literals_and_rejects_missing_ones() {
        let like = json!({ "StringLike": { "path": "/u/${aws:PrincipalTag/user}/*" } });
        let with_tag = |tag| {
            evaluate(
                &like,
                &[("aws:PrincipalTag/user", tag), ("path", "/u/ann/x/y")],
            )
        };
        assert_eq!(["ann", "an", "*"].map(with_tag), [true, false, false]);
        assert!(!evaluate(&like, &[("path", "/u//x")]));
        let defaulted = json!({ "StringEquals": { "path": "${missing, 'none'}${*}" } });
        assert!(evaluate(&defaulted, &[("path", "none*")]));
    }

    #[test]
    fn explicit_deny_overrides_allow_and_default_is_deny() {
        let allow = json!({ "Effect": "Allow", "Action": "*", "Resource": "*" });
        let deny_except =
            |action| json!({ "Effect": "Deny", "NotAction": action, "Resource": "arn:a/*" });
        assert!(allows(json!([allow, deny_except("svc:Read")]), &[]));
        assert!(!allows(json!([allow, deny_except("svc:Write")]), &[]));
        assert!(!allows(json!([deny_except("svc:Read")]), &[]));
    }

    #[test]
    fn wildcard_matching_backtracks() {
        assert!(is_like("/u/*/facts", "/u/a/facts/b/facts"));
        assert!(!is_like("/u/*/facts", "/u/a/facts/b"));
    }
}
