//! Access to environment variables.

use super::error::TemplateParseError;

/// Looks up an environment variable.
pub type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Looks up a variable in the environment of this process.
pub fn get_process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Returns the trimmed value of the variable `name`, which must not be blank.
pub(super) fn require_env_value(
    name: &str,
    env: EnvLookup<'_>,
) -> Result<String, TemplateParseError> {
    match env(name) {
        Some(value) if !value.trim().is_empty() => Ok(value.trim().to_owned()),
        Some(_) => Err(TemplateParseError::EmptyEnvVariable(name.to_owned())),
        None => Err(TemplateParseError::UnsetEnvVariable(name.to_owned())),
    }
}
