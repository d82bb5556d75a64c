//! Reads a source file, and inspects its text.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::error::{Diagnostic, ScenarioError};
use super::raw::{Located, RawJson, Text};
use super::template::{EnvLookup, is_identifier};

/// The text of a scenario, and the environment that its templates read.
#[derive(Clone, Copy)]
pub(super) struct ScenarioSource<'a> {
    pub text: &'a str,
    pub env: EnvLookup<'a>,
}

impl ScenarioSource<'_> {
    pub fn is_quoted(&self, text: &Text) -> bool {
        let rest = self.text.get(text.span.byte_offset as usize..);
        rest.is_some_and(|rest| rest.starts_with(['"', '\'']))
    }

    /// Converts a number that does not round-trip, such as `1.10` or `12e3`, to its source text.
    pub fn restore_number_text(&self, json: &Located<RawJson>) -> Located<RawJson> {
        let start = json.span.byte_offset as usize;
        match (
            &json.value,
            self.text.get(start..start + json.span.length as usize),
        ) {
            (RawJson::Scalar(Value::Number(number)), Some(source_text))
                if number.to_string() != source_text =>
            {
                json.with_value(RawJson::Scalar(source_text.into()))
            }
            _ => json.clone(),
        }
    }

    /// If `diagnostic` reports a missing environment variable, adds the names of all unset ones.
    pub fn add_unset_variables(&self, diagnostic: Diagnostic) -> Diagnostic {
        if !diagnostic.is_missing_env_variable() {
            return diagnostic;
        }
        let mut unset_names = list_required_env_variables(self.text);
        unset_names.retain(|name| (self.env)(name).is_none());
        match Vec::from_iter(unset_names) {
            names if names.len() > 1 => {
                diagnostic.with_help(format!("not set: {}", names.join(", ")))
            }
            _ => diagnostic,
        }
    }
}

/// Returns each `NAME` in a `{{ env.NAME }}` of `text`, skipping comments and lines with a default.
pub fn list_required_env_variables(text: &str) -> BTreeSet<&str> {
    text.lines()
        .filter(|line| !line.trim_start().starts_with('#') && !line.contains("default("))
        .flat_map(|line| line.split("{{").skip(1))
        .filter_map(|template| template.trim_start().strip_prefix("env."))
        .filter_map(|rest| rest.split([' ', '}', '|']).next())
        .filter(|name| is_identifier(name))
        .collect()
}

pub(super) fn read_text(path: &Path, max_mebibytes: usize) -> Result<String, ScenarioError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| {
            file.take(((max_mebibytes as u64) << 20) + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| ScenarioError::for_file(path, format!("cannot read the file: {error}")))?;
    check_size(bytes.len(), max_mebibytes, path)?;
    String::from_utf8(bytes)
        .map_err(|_| ScenarioError::for_file(path, "the file is not valid UTF-8: save it as UTF-8"))
}

pub(super) fn check_size(
    byte_count: usize,
    max_mebibytes: usize,
    path: &Path,
) -> Result<(), ScenarioError> {
    if byte_count <= max_mebibytes << 20 {
        return Ok(());
    }
    let message = format!("the file is too large: the limit is {max_mebibytes} MiB");
    Err(ScenarioError::for_file(path, message))
}
