//! Template errors. Their messages contain variable names, never values.

use std::fmt;

/// A template could not be rendered.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(pub String);

impl TemplateError {
    pub(super) fn from_unbound_variable(variable: &str) -> Self {
        Self(format!("`{variable}` has no value in this request"))
    }
}

/// A template could not be parsed.
#[derive(Debug)]
pub enum TemplateParseError {
    UnclosedBraces,
    UnsupportedBlock,
    InvalidExpression,
    ExpressionTooLong {
        max_bytes: usize,
        max_filters: usize,
    },
    UnsupportedMultiplication,
    UnknownFilter {
        name: String,
        allowed: &'static [&'static str],
    },
    UnsetEnvVariable(String),
    EmptyEnvVariable(String),
    /// An expression that uses only `env.*` is evaluated during parsing, and failed.
    Evaluation(TemplateError),
}

impl TemplateParseError {
    /// Returns advice on how to correct the template.
    pub fn format_help(&self) -> Option<String> {
        Some(match self {
            Self::UnclosedBraces => "add `}}`, or write `{{ '{{' }}` for literal braces".into(),
            Self::UnsupportedBlock => "use an expression, as in `{{ a if b else c }}`".into(),
            Self::InvalidExpression => "write a variable, as in `{{ actor }}`, or an expression, \
                                        as in `{{ actor | upper }}`"
                .into(),
            Self::UnknownFilter { allowed, .. } => format!("use one of {}", allowed.join(", ")),
            Self::UnsetEnvVariable(name) | Self::EmptyEnvVariable(name) => {
                format!("set it with `export {name}=...`")
            }
            Self::ExpressionTooLong { .. }
            | Self::UnsupportedMultiplication
            | Self::Evaluation(_) => return None,
        })
    }
}

impl fmt::Display for TemplateParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnclosedBraces => formatter.write_str("`{{` is never closed"),
            Self::UnsupportedBlock => formatter.write_str("`{% .. %}` blocks are not supported"),
            Self::InvalidExpression => {
                formatter.write_str("the expression between `{{` and `}}` does not parse")
            }
            Self::ExpressionTooLong {
                max_bytes,
                max_filters,
            } => write!(
                formatter,
                "an expression may have at most {max_bytes} bytes and {max_filters} filters"
            ),
            Self::UnsupportedMultiplication => {
                formatter.write_str("`*` is not supported in expressions")
            }
            Self::UnknownFilter { name, .. } => write!(formatter, "unknown filter `{name}`"),
            Self::UnsetEnvVariable(name) => {
                write!(formatter, "the environment variable {name} is not set")
            }
            Self::EmptyEnvVariable(name) => {
                write!(formatter, "the environment variable {name} is empty")
            }
            Self::Evaluation(error) => write!(formatter, "{error}"),
        }
    }
}
