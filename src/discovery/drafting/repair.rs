//! Corrects a request from the validation error that it got.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::context::DraftContext;
use super::fields::{Detail, FieldDrafter, Purpose};
use super::request::{RequestDraft, contains_variable, format_variable};
use crate::catalog::names::{is_listed, normalize_name};
use crate::catalog::{BodyEncoding, Schema, SchemaKind};
use crate::discovery::model::words::is_safe;
use crate::scenario::{Fields, value_to_text};

const MAX_ISSUES: usize = 20;
const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_DEPTH: usize = 6;
const LOCATION_KEYS: [&str; 8] = [
    "loc",
    "path",
    "field",
    "param",
    "instancePath",
    "property",
    "parameter",
    "pointer",
];
/// The keys of an error that hold its message, and not the name of a field.
const MESSAGE_KEYS: &str = "message msg error errors detail details title description code type reason \
    name status expected received issues fielderrors formerrors nonfielderrors errordescription";

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static MISSING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(concat!(
        r#"(?i)(?:missing|required)(?: required)? (?:query |body )?(?:field|property|parameter|param|argument|key)s?\b(?:\(s\))?:? ?[`'"\[]*([\w.-]+)"#,
        r#"|([\w.-]+)[`'"]?(?: (?:field|parameter|property))?:? (?:is (?:a )?required|is missing|required|must be provided|must not be empty|cannot be (?:empty|blank)|must be a non-empty)"#,
        r#"|missing:? [`'"]?([\w.-]+)"#,
    ))
});
static ALLOWED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r#"(?i)(?:one of(?: the following(?: values)?)?|allowed values(?: are)?|valid values(?: are)?)[:\s\[({'"`]+([\w.-]+)|(?:should be|must be|expected) ['"`]([\w.-]+)['"`]"#,
    )
});
static NUMBER_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(r"(?:<=|equal to|at most|exceed|maximum(?: is| of)?|and) ?(\d{1,6})\b")
});

/// One complaint about one field.
#[derive(Debug, PartialEq)]
struct Issue {
    /// Empty if only the message can name the field.
    keys: Vec<String>,
    message: String,
}

/// Applies the corrections that `error_body` asks for. Returns whether `draft` changed.
pub fn repair_request(
    draft: &mut RequestDraft,
    error_body: &[u8],
    context: &DraftContext,
    purpose: Purpose,
) -> bool {
    let mut issues = Vec::new();
    let error = serde_json::from_slice(error_body)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(error_body)));
    collect_issues(&error, &[], 0, &mut issues);
    if issues.iter().any(|issue| !issue.keys.is_empty()) {
        issues.retain(|issue| !issue.keys.is_empty());
    }
    let original = draft.clone();
    let mut repairer = Repairer {
        drafter: FieldDrafter::new(context, draft.operation, purpose, Detail::Conventional, &[]),
        context,
        draft,
        purpose,
    };
    let mut repaired_keys = Vec::new();
    for issue in issues.iter().take(MAX_ISSUES) {
        // A union reports one issue for each of its alternatives.
        if issue.keys.is_empty() || !repaired_keys.contains(&&issue.keys) {
            repairer.apply_issue(issue);
            repaired_keys.push(&issue.keys);
        }
    }
    *draft != original
}

fn collect_issues(error: &Value, keys: &[String], depth: usize, issues: &mut Vec<Issue>) {
    match error {
        _ if depth > MAX_DEPTH || issues.len() > MAX_ISSUES => {}
        Value::String(text) => match serde_json::from_str(text) {
            // Some frameworks serialize zod's issues into the message.
            Ok(nested @ (Value::Array(_) | Value::Object(_))) => {
                collect_issues(&nested, keys, depth + 1, issues)
            }
            _ => issues.extend(
                text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
                    .split([';', '\n'])
                    .map(|message| Issue {
                        keys: keys.to_vec(),
                        message: message.to_owned(),
                    }),
            ),
        },
        Value::Array(items) => items
            .iter()
            .for_each(|item| collect_issues(item, keys, depth + 1, issues)),
        Value::Object(fields) => match parse_located_issue(fields) {
            Some(issue) => issues.push(issue),
            None => {
                for (name, field) in fields {
                    let is_field = !is_listed(MESSAGE_KEYS, name)
                        || field.is_array() && is_listed("name title description type", name);
                    let is_complaint = field.is_array() || depth > 0;
                    let keys = [
                        keys,
                        &Vec::from_iter((is_field && is_complaint).then(|| name.clone())),
                    ]
                    .concat();
                    collect_issues(field, &keys, depth + 1, issues);
                }
            }
        },
        _ => {}
    }
}

/// Parses an issue in the style of FastAPI, zod or Ajv.
fn parse_located_issue(fields: &Fields) -> Option<Issue> {
    // Beside a status, `path` is the request's URL.
    let is_envelope = fields.contains_key("status") || fields.contains_key("statusCode");
    let location = LOCATION_KEYS
        .iter()
        .filter(|key| !is_envelope || **key != "path")
        .find_map(|key| fields.get(*key).filter(|value| !value.is_null()))?;
    let mut keys: Vec<String> = match location {
        Value::Array(items) => items.iter().map(|key| value_to_text(key).into()).collect(),
        other => (value_to_text(other)
            .split(['.', '/', '[', ']'])
            .filter(|key| !key.is_empty() && *key != "#")
            .map(String::from))
        .collect(),
    };
    let get_field = |key: &str| fields.get(key).unwrap_or(&Value::Null);
    keys.extend(
        get_field("params")["missingProperty"]
            .as_str()
            .or(get_field("keys")[0].as_str())
            .map(String::from),
    );
    let mut message = [
        "type", "code", "msg", "message", "error", "detail", "reason",
    ]
    .map(|key| value_to_text(get_field(key)))
    .join(" ");
    if let Some(value) = [
        &get_field("options")[0],
        &get_field("values")[0],
        &get_field("params")["allowedValues"][0],
    ]
    .into_iter()
    .find_map(Value::as_str)
    {
        message = format!("one of {value} {message}");
    }
    if let Some(expected) = get_field("expected").as_str() {
        message += &format!(" expected {expected}");
    }
    Some(Issue { keys, message })
}

struct Repairer<'a, 'b> {
    drafter: FieldDrafter<'a>,
    context: &'a DraftContext<'a>,
    draft: &'b mut RequestDraft,
    purpose: Purpose,
}

impl Repairer<'_, '_> {
    fn apply_issue(&mut self, issue: &Issue) -> Option<()> {
        let mut keys = issue.keys.clone();
        let location = keys
            .first()
            .filter(|key| is_listed("body query querystring header path", key) && keys.len() > 1)
            .cloned();
        keys.drain(..usize::from(location.is_some()));
        if keys.is_empty() {
            keys = self.find_mentioned_field(&issue.message)?;
        }
        let is_in_query = self.draft.method == "GET"
            || self.draft.query.contains_key(&keys[0])
            || location
                .as_ref()
                .is_some_and(|key| key.starts_with("query"));
        let mut root = match location.as_deref() {
            Some("path") => {
                self.draft.has_uuid_key |= issue.message.to_lowercase().contains("uuid");
                return None;
            }
            Some("header") => Value::from(self.draft.headers.clone()),
            _ if is_in_query => self.draft.query.clone().into(),
            _ if keys == ["body"] && self.draft.body.is_none() => {
                self.draft.body = Some((BodyEncoding::Json, json!({})));
                return None;
            }
            _ => self.draft.body.clone().map_or(json!({}), |(_, body)| body),
        };
        self.repair_field(&mut root, &keys, &issue.message)?;
        match (location.as_deref(), root) {
            (Some("header"), Value::Object(fields)) => self.draft.headers = fields,
            (_, Value::Object(fields)) if is_in_query => self.draft.query = fields,
            (_, body) => {
                self.draft
                    .body
                    .get_or_insert((BodyEncoding::Json, Value::Null))
                    .1 = body
            }
        }
        Some(())
    }

    /// Returns the field that a plain message is about.
    fn find_mentioned_field(&self, message: &str) -> Option<Vec<String>> {
        let body = self
            .draft
            .body
            .as_ref()
            .and_then(|(_, body)| body.as_object());
        let description = &self.context.model.operations[self.draft.operation].description;
        let known_names = Vec::from_iter(
            (self
                .draft
                .query
                .keys()
                .chain(body.into_iter().flat_map(Fields::keys))
                .map(String::as_str))
            .chain(description.iter_fields().map(|(name, ..)| name)),
        );
        let find_known = |word: &str| {
            known_names
                .iter()
                .find(|name| normalize_name(name) == normalize_name(word))
                .map(|name| name.to_string())
        };
        let missing = MISSING_NAME
            .captures(message)
            .and_then(|groups| groups.iter().skip(1).flatten().next());
        if let Some(name) = missing
            .map(|name| name.as_str().trim_end_matches('.'))
            .filter(|name| {
                !is_listed(
                    "field is a required authentication authorization permission login token",
                    name,
                )
            })
        {
            // A sentence starts with a capital letter that the field does not have.
            let name = find_known(name).unwrap_or_else(|| {
                name[..name.ceil_char_boundary(1)].to_lowercase()
                    + &name[name.ceil_char_boundary(1)..]
            });
            return Some(name.split('.').map(String::from).collect());
        }
        message
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .find_map(find_known)
            .map(|name| vec![name])
    }

    fn repair_field(
        &mut self,
        container: &mut Value,
        keys: &[String],
        message: &str,
    ) -> Option<()> {
        let (name, rest) = keys.split_first()?;
        let fields = match container {
            Value::Array(items) if !rest.is_empty() => {
                return self.repair_field(items.first_mut()?, rest, message);
            }
            Value::Array(items) => {
                let item = items.first_mut()?;
                *item = self.correct_value(item, message)?;
                return Some(());
            }
            Value::Object(fields) if is_safe(name) => fields,
            _ => return None,
        };
        let lower_case = message.to_lowercase();
        let Some(value) = fields.get_mut(name) else {
            let is_missing = [
                "missing",
                "required",
                "undefined",
                "empty",
                "blank",
                "provide",
                "must be",
                "should be",
                "one of",
                "expected",
            ]
            .iter()
            .any(|word| lower_case.contains(word));
            let value = match rest {
                _ if !is_missing => return None,
                [] => self.draft_missing(name, message)?,
                _ => json!({}),
            };
            fields.insert(name.clone(), value);
            return self
                .repair_field(fields.get_mut(name)?, rest, message)
                .or(Some(()));
        };
        if !rest.is_empty() && (value.is_object() || value.is_array()) {
            return self.repair_field(value, rest, message);
        }
        let is_unknown = [
            "extra",
            "unrecognized",
            "unknown field",
            "unknown param",
            "unexpected field",
            "unexpected keyword",
            "not allowed",
            "additional propert",
            "should not exist",
            "read-only",
        ]
        .iter()
        .any(|words| lower_case.contains(words));
        match self
            .correct_value(value, message)
            .filter(|corrected| !is_unknown && corrected != value)
        {
            Some(corrected) => *value = corrected,
            // Without its id, a change could apply to a whole collection.
            None if ["id", "key", "session", "parent.id", "owner.id"]
                .iter()
                .any(|id| contains_variable(value, id)) =>
            {
                return None;
            }
            None => drop(fields.shift_remove(name)),
        }
        Some(())
    }

    fn draft_missing(&self, name: &str, message: &str) -> Option<Value> {
        let description = &self.context.model.operations[self.draft.operation].description;
        let documented = description
            .iter_fields()
            .find(|field| field.0 == name)
            .map(|field| field.1.clone());
        let is_list = name.ends_with("ids") || name.ends_with("Ids") || name == "messages";
        let mut schema = documented.unwrap_or_else(|| {
            Schema::from_kind(find_expected_kind(message).unwrap_or(if is_list {
                SchemaKind::Array
            } else {
                SchemaKind::String
            }))
        });
        schema.allowed_values.extend(find_allowed_value(message));
        let field = (name, &schema, true);
        let is_main_text = crate::discovery::model::words::rank_text_field(name)
            .is_some_and(|(is_title, _)| !is_title || !self.draft.uses_variable("canary"));
        let main_text = self
            .drafter
            .get_text_variable()
            .filter(|_| is_main_text && self.purpose != Purpose::Read)
            .and_then(|variable| self.drafter.draft_text(field, variable, 1));
        main_text.or_else(|| self.drafter.draft_required(field, &Value::Null, 0))
    }

    /// Returns a replacement for `value`, or `None` to leave its field out.
    fn correct_value(&mut self, value: &Value, message: &str) -> Option<Value> {
        let lower_case = message.to_lowercase();
        if lower_case.contains("uuid") && contains_variable(value, "key") {
            self.draft.has_uuid_key = true;
            return Some(value.clone());
        }
        if let Some(allowed) = find_allowed_value(message) {
            return Some(allowed);
        }
        let is_address = ["id", "session", "actor", "tenant"]
            .iter()
            .any(|name| contains_variable(value, name));
        match (find_expected_kind(message), value) {
            (Some(SchemaKind::Array), Value::String(_) | Value::Object(_)) => {
                return Some(json!([value]));
            }
            (Some(SchemaKind::Object), Value::String(_)) => return Some(json!({ "text": value })),
            (Some(SchemaKind::String), Value::Array(items)) => return items.first().cloned(),
            (Some(SchemaKind::String), Value::Object(fields)) => {
                return fields.values().next_back().cloned();
            }
            (Some(SchemaKind::Integer), Value::String(_)) if !is_address => return Some(1.into()),
            (Some(SchemaKind::Boolean), Value::String(_)) if !is_address => {
                return Some(false.into());
            }
            _ => {}
        }
        if value.is_number() {
            return NUMBER_LIMIT
                .captures(message)
                .and_then(|groups| groups[1].parse::<u64>().ok())
                .map(Value::from);
        }
        // Each is shorter than the last, and has fewer kinds of character.
        let shorter = [("canary", "marker"), ("marker", "key")]
            .into_iter()
            .find(|(name, _)| *value == format_variable(name));
        shorter
            .filter(|(_, name)| *name != "key" || self.purpose == Purpose::Create)
            .map(|(_, name)| format_variable(name).into())
    }
}

fn find_allowed_value(message: &str) -> Option<Value> {
    let value = ALLOWED_VALUE
        .captures(message)?
        .iter()
        .skip(1)
        .flatten()
        .next()?
        .as_str()
        .trim_end_matches('.');
    (is_safe(value) && value.len() <= 32).then(|| value.into())
}

fn find_expected_kind(message: &str) -> Option<SchemaKind> {
    static EXPECTED_TYPE: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(
            r"(?i)(?:expected|valid|be(?: of type)?|not of type):? (?:an? )?(?:non-empty )?'?(array|list|sequence|object|dictionary|record|map|string|integer|number|int|boolean)\b",
        )
    });
    Some(match &*EXPECTED_TYPE.captures(message)?[1].to_lowercase() {
        "array" | "list" | "sequence" => SchemaKind::Array,
        "string" => SchemaKind::String,
        "integer" | "number" | "int" => SchemaKind::Integer,
        "boolean" => SchemaKind::Boolean,
        _ => SchemaKind::Object,
    })
}
