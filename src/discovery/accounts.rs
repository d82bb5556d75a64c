//! The accounts file: a scenario without stores, whose text starts the discovered one.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::error::DiscoveryError;
use super::files::read_file;
use super::render::{render_flow_style, render_scalar};
use crate::scenario::{Scenario, ScenarioError};

const MAX_FILE_BYTES: usize = 4 << 20;
/// Makes the file a valid scenario. Discovery sends its own requests in place of this `write`.
const PLACEHOLDER_KEYS: &str = "stores: { discovery: { scope: actor, \
    write: { http: POST /, body: '{{ canary }}', capture: { location: { header: Location } } }, \
    read: { list: { http: GET / } } } }\n";

pub struct AccountsFile {
    path: PathBuf,
    /// YAML in block style, without `stores`.
    text: String,
    keys: Value,
}

impl AccountsFile {
    pub fn load(path: &Path) -> Result<Self, DiscoveryError> {
        let to_error = |message| DiscoveryError::Input(format!("{}: {message}", path.display()));
        let bytes = read_file(path, MAX_FILE_BYTES)?;
        let text = str::from_utf8(&bytes).map_err(|_| to_error("the file is not UTF-8 text"))?;
        let mut text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .trim_end()
            .to_owned()
            + "\n";
        let Ok(Value::Object(keys)) = serde_saphyr::from_str(&text) else {
            // The scenario's parser locates the error, and redacts secrets.
            Scenario::parse(&text, path, &get_process_env)?;
            return Err(to_error("the file is not a mapping of keys"));
        };
        if keys
            .get("stores")
            .and_then(Value::as_object)
            .is_some_and(|stores| !stores.is_empty())
        {
            return Err(to_error(
                "the file has `stores`: give `discover` one with only the principals, `auth` and `base_url`",
            ));
        }
        if !keys.contains_key("base_url") {
            return Err(to_error(
                "`base_url` is missing: add the URL that the API's paths are appended to",
            ));
        }
        if !text.lines().any(|line| line.starts_with("principals")) {
            text = keys
                .iter()
                .map(|(key, value)| {
                    format!("{}: {}\n", render_scalar(key), render_flow_style(value))
                })
                .collect();
        }
        let mut file = Self {
            path: path.to_owned(),
            text,
            keys: keys.into(),
        };
        file.remove_key("stores");
        Ok(file)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn remove_key(&mut self, key: &str) {
        let mut is_removed = false;
        let is_kept = |line: &&str| {
            if line.starts_with(|c: char| !c.is_whitespace() && !"-]}".contains(c)) {
                is_removed = line
                    .split(':')
                    .next()
                    .is_some_and(|name| name.trim_matches(['"', '\'', ' ']) == key);
            }
            !is_removed && line.trim_end() != "..."
        };
        self.text = self.text.split_inclusive('\n').filter(is_kept).collect();
    }

    /// Sets a top-level key, at the end of the file.
    pub fn set_key(&mut self, key: &str, value: Value, comment: &str) {
        self.remove_key(key);
        self.text += &format!("{key}: {} # {comment}\n", render_flow_style(&value));
        self.keys[key] = value;
    }

    pub fn add_exclusions(&mut self, routes: Vec<String>, comment: &str) {
        let mut exclusions = match self.keys["exclude"].clone() {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            single => vec![single],
        };
        exclusions.extend(routes.into_iter().map(Value::from));
        self.set_key("exclude", exclusions.into(), comment);
    }

    /// Returns `location` in terms of the variable in `base_url`, so that the scenario also works on
    /// another deployment.
    pub fn generalize_location(&self, location: &str) -> String {
        let base_url = self.keys["base_url"].as_str().unwrap_or_default();
        let generalize = || {
            let variable = base_url.get(..base_url.find("}}")? + 2)?;
            let name = variable
                .strip_circumfix("{{", "}}")?
                .trim()
                .strip_prefix("env.")?;
            let path =
                location.strip_prefix(get_process_env(name)?.trim().trim_end_matches('/'))?;
            path.starts_with('/').then(|| format!("{variable}{path}"))
        };
        generalize().unwrap_or_else(|| location.to_owned())
    }

    pub fn parse_scenario(&self, text: &str) -> Result<Scenario, ScenarioError> {
        Scenario::parse(text, &self.path, &get_process_env)
    }

    pub fn to_placeholder_scenario(&self) -> Result<Scenario, ScenarioError> {
        self.parse_scenario(&format!("{}{PLACEHOLDER_KEYS}", self.text))
    }
}

fn get_process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
