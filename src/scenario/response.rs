//! How a step reads its response: captures, pagination and `gone_if`.

use serde_json::Value;
use serde_json_path::JsonPath;

/// Identifies the response which means that the addressed object does not exist.
#[derive(Clone, Debug, Default)]
pub struct GoneCondition {
    /// HTTP statuses or exit codes, of which one must match. Empty matches any.
    pub statuses: Vec<u16>,
    /// Expected values, of which one must match. Empty matches any body.
    pub values: Vec<(JsonPath, Value)>,
}

#[derive(Clone, Debug)]
pub struct Capture {
    pub name: String,
    pub source: CaptureSource,
    /// Selects the first group, or the whole match if the regex has no group.
    pub regex: Option<regex::Regex>,
    /// True if the capture is used as `{{ name | raw }}`. It is then never swapped or recorded.
    pub is_url: bool,
}

#[derive(Clone, Debug)]
pub enum CaptureSource {
    Path(JsonPath),
    Header(String),
    /// The whole body as text.
    Body,
}

#[derive(Clone, Debug)]
pub enum Paging {
    /// The value from `source` is the next cursor, until `has_more` (if set) is false.
    Cursor {
        source: CursorSource,
        has_more: Option<JsonPath>,
        /// The cursor is the next page's URL.
        is_url: bool,
    },
    /// The cursor is the number of `items` read so far.
    Offset { items: JsonPath },
}

impl Paging {
    pub fn from_cursor_path(path: JsonPath) -> Self {
        Self::Cursor {
            source: CursorSource::Path(path),
            has_more: None,
            is_url: false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum CursorSource {
    Path(JsonPath),
    /// A response header. For `Link`, the target of its `rel="next"`.
    Header(String),
}
