//! Input validation: the length and pattern constraints of the service models.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use regex::Regex;
use serde_json::Value;

use super::wire::AwsError;

pub static MEMORY_ID: StringShape =
    StringShape::new(12..=111, "[a-zA-Z][a-zA-Z0-9_-]*-[a-zA-Z0-9]{10}");
pub static ACTOR_ID: StringShape =
    StringShape::new(1..=255, "[a-zA-Z0-9][a-zA-Z0-9_/-]*(:[a-zA-Z0-9_/-]+)*");
/// Session ids, branch names and strategy ids.
pub static NAME: StringShape = StringShape::new(1..=100, "[a-zA-Z0-9][a-zA-Z0-9_-]*");
pub static EVENT_ID: StringShape = StringShape::new(3..=256, "[0-9]+#[a-fA-F0-9]+");
pub static RECORD_ID: StringShape = StringShape::new(40..=50, "mem-[a-zA-Z0-9_-]*");
pub static NAMESPACE: StringShape = StringShape::new(
    1..=1024,
    "[a-zA-Z0-9/*][a-zA-Z0-9_/*-]*(:[a-zA-Z0-9_/*-]+)*",
);
pub static REQUEST_IDENTIFIER: StringShape = StringShape::new(1..=80, "[a-zA-Z0-9_-]+");
pub static VARIABLE_KEY: StringShape = StringShape::new(1..=32, "[a-z][a-z0-9]*");
pub static VARIABLE_VALUE: StringShape = StringShape::new(1..=64, "[a-z0-9_-]+");
pub static EVENT_TEXT: StringShape = StringShape::new(1..=100_000, "");
pub static RECORD_TEXT: StringShape = StringShape::new(1..=16_000, "");
pub static SEARCH_QUERY: StringShape = StringShape::new(1..=10_000, "");
pub static MESSAGE_ROLE: StringShape = StringShape::new(1..=9, "USER|ASSISTANT|TOOL|OTHER");
pub static RUNTIME_SESSION_ID: StringShape = StringShape::new(33..=256, "");
/// A Bedrock agent's session ids and memory ids.
pub static AGENT_NAME: StringShape = StringShape::new(2..=100, "[0-9a-zA-Z._:-]+");
pub static ROLE_ARN: StringShape =
    StringShape::new(20..=2048, "arn:[a-z-]+:iam::[0-9]{12}:role/[!-~]+");
pub static ROLE_SESSION_NAME: StringShape = StringShape::new(2..=64, "[a-zA-Z0-9_+=,.@-]+");
pub static TAG_KEY: StringShape = StringShape::new(1..=128, TAG_TEXT);
pub static TAG_VALUE: StringShape = StringShape::new(0..=256, TAG_TEXT);
/// Metric, namespace and alarm names.
pub static LABEL: StringShape = StringShape::new(1..=255, "");
pub static DIMENSION_VALUE: StringShape = StringShape::new(1..=1024, "[ -~]*[!-~][ -~]*");
static METADATA_KEY: StringShape = StringShape::new(1..=128, METADATA_TEXT);
static METADATA_VALUE: StringShape = StringShape::new(0..=256, METADATA_TEXT);

const TAG_TEXT: &str = r"[\p{L}\p{Z}\p{N}_.:/=+@-]*";
const METADATA_TEXT: &str = r"[a-zA-Z0-9 \t\r\n._:/=+@-]*";

pub struct StringShape {
    length: RangeInclusive<usize>,
    /// The regular expression, or empty for no pattern constraint.
    pattern: &'static str,
    compiled: OnceLock<Regex>,
}

impl StringShape {
    const fn new(length: RangeInclusive<usize>, pattern: &'static str) -> Self {
        Self {
            length,
            pattern,
            compiled: OnceLock::new(),
        }
    }

    pub fn validate<'a>(&self, field: &str, text: &'a str) -> Result<&'a str, AwsError> {
        validate_range(field, "length", text.chars().count(), &self.length)?;
        let compile = || {
            Regex::new(&format!("^(?:{})$", self.pattern))
                .expect("each shape pattern is a valid regex")
        };
        if self.pattern.is_empty() || self.compiled.get_or_init(compile).is_match(text) {
            return Ok(text);
        }
        Err(create_constraint_error(
            field,
            &format!("satisfy regular expression pattern: {}", self.pattern),
        ))
    }

    pub fn get_optional<'a>(
        &self,
        parent: &'a Value,
        field: &str,
    ) -> Result<Option<&'a str>, AwsError> {
        match &parent[field] {
            Value::Null => Ok(None),
            Value::String(text) => self.validate(field, text).map(Some),
            _ => Err(create_constraint_error(field, "be a string")),
        }
    }

    pub fn get_required<'a>(&self, parent: &'a Value, field: &str) -> Result<&'a str, AwsError> {
        self.get_optional(parent, field)?
            .ok_or_else(|| create_constraint_error(field, "not be null"))
    }
}

pub fn create_constraint_error(field: &str, constraint: &str) -> AwsError {
    AwsError::invalid(format!(
        "Value at '{field}' failed to satisfy constraint: Member must {constraint}"
    ))
}

pub fn validate_range(
    field: &str,
    measure: &str,
    actual: usize,
    range: &RangeInclusive<usize>,
) -> Result<usize, AwsError> {
    let (min, max) = (range.start(), range.end());
    range.contains(&actual).then_some(actual).ok_or_else(|| {
        create_constraint_error(field, &format!("have {measure} from {min} to {max}"))
    })
}

pub fn get_list<'a>(
    parent: &'a Value,
    field: &str,
    length: RangeInclusive<usize>,
) -> Result<&'a [Value], AwsError> {
    let items = parent[field]
        .as_array()
        .ok_or_else(|| create_constraint_error(field, "be a list"))?;
    validate_range(field, "length", items.len(), &length)?;
    Ok(items)
}

pub fn get_optional_list<'a>(
    parent: &'a Value,
    field: &str,
    length: RangeInclusive<usize>,
) -> Result<&'a [Value], AwsError> {
    if parent[field].is_null() {
        Ok(&[])
    } else {
        get_list(parent, field, length)
    }
}

pub fn get_count(
    parent: &Value,
    field: &str,
    max: usize,
    default: usize,
) -> Result<usize, AwsError> {
    match &parent[field] {
        Value::Null => Ok(default),
        value => validate_range(
            field,
            "value",
            value.as_u64().unwrap_or(0) as usize,
            &(1..=max),
        ),
    }
}

pub fn get_number(parent: &Value, field: &str) -> Result<f64, AwsError> {
    parent[field]
        .as_f64()
        .ok_or_else(|| create_constraint_error(field, "be a number"))
}

/// Validates and returns the memory id in `id_or_arn`.
pub fn parse_memory_id(id_or_arn: &str) -> Result<&str, AwsError> {
    MEMORY_ID.validate(
        "memoryId",
        id_or_arn
            .split_once(":memory/")
            .map_or(id_or_arn, |(_, id)| id),
    )
}

pub fn get_metadata(parent: &Value, max: usize) -> Result<&Value, AwsError> {
    let metadata = &parent["metadata"];
    if let Some(pairs) = metadata.as_object() {
        validate_range("metadata", "length", pairs.len(), &(0..=max))?;
        for (key, value) in pairs {
            METADATA_KEY.validate("metadata", key)?;
            METADATA_VALUE.get_optional(value, "stringValue")?;
        }
    }
    Ok(metadata)
}
