//! Diagnostics for an invalid scenario, and their rendering.

use std::fmt::{self, Display};
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::redact::redact_last_line;
use super::template::TemplateParseError;

/// The number of lines of a multi-line value to search for the focused variable.
const MAX_FOCUS_LINES: usize = 50;

/// The error for an invalid scenario. It displays the offending line, with secrets redacted.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rendered}")]
pub struct ScenarioError {
    /// The message alone, without the source line or help.
    pub message: String,
    pub line: Option<u32>,
    rendered: String,
}

impl ScenarioError {
    /// Creates an error about the whole file at `path`.
    pub(super) fn for_file(path: &Path, message: impl Display) -> Self {
        Self {
            rendered: format!("{}: {message}", path.display()),
            message: message.to_string(),
            line: None,
        }
    }
}

/// The location of a value in the file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SourceSpan {
    /// 1-based, or 0 if unknown.
    pub line: u32,
    /// 1-based, in characters.
    pub column: u32,
    /// In characters.
    pub length: u32,
    pub byte_offset: u32,
}

impl SourceSpan {
    pub fn to_error(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self, DiagnosticKind::Message(message.into()))
    }
}

pub(super) type LoadResult<T> = Result<T, Diagnostic>;

/// One error in the file. Its text may contain key and variable names, but never a value that
/// could be a secret.
#[derive(Debug)]
pub(super) struct Diagnostic {
    span: SourceSpan,
    kind: Box<DiagnosticKind>,
    help: Vec<Help>,
    /// The variable to underline within the value.
    focus: Option<String>,
    redacts_all_values: bool,
}

#[derive(Debug)]
enum DiagnosticKind {
    Message(String),
    Template(TemplateParseError),
}

#[derive(Debug)]
enum Help {
    Message(String),
    ClosestMatch(String),
    Choices(Vec<String>),
}

impl Display for Help {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(message) => formatter.write_str(message),
            Self::ClosestMatch(choice) => write!(formatter, "did you mean `{choice}`?"),
            Self::Choices(choices) => write!(formatter, "use one of: {}", choices.join(", ")),
        }
    }
}

impl Diagnostic {
    fn new(span: SourceSpan, kind: DiagnosticKind) -> Self {
        Self {
            span,
            kind: Box::new(kind),
            help: Vec::new(),
            focus: None,
            redacts_all_values: false,
        }
    }

    pub fn from_template_error(span: SourceSpan, error: TemplateParseError) -> Self {
        Self {
            help: Vec::from_iter(error.format_help().map(Help::Message)),
            ..Self::new(span, DiagnosticKind::Template(error))
        }
    }

    /// True if a template uses an environment variable that is unset or empty.
    pub fn is_missing_env_variable(&self) -> bool {
        use TemplateParseError::{EmptyEnvVariable, UnsetEnvVariable};
        matches!(
            *self.kind,
            DiagnosticKind::Template(UnsetEnvVariable(_) | EmptyEnvVariable(_))
        )
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help.push(Help::Message(help.into()));
        self
    }

    /// Adds `help`, unless [`Self::with_suggestion`] has just found a close match.
    pub fn with_fallback_help(self, help: impl Into<String>) -> Self {
        match self.help.last() {
            Some(Help::ClosestMatch(_)) => self,
            _ => self.with_help(help),
        }
    }

    /// Underlines `variable` within the value, instead of the whole value.
    pub fn with_focus(mut self, variable: &str) -> Self {
        self.focus = Some(variable.to_owned());
        self
    }

    /// Redacts every value on the line. Use it when the keys cannot identify the secrets, as when
    /// a key is misspelt.
    pub fn with_redacted_values(mut self) -> Self {
        self.redacts_all_values = true;
        self
    }

    /// Suggests the entry of `choices` that is closest to `input`, or lists them all if none is
    /// close.
    pub fn with_suggestion(
        mut self,
        input: &str,
        choices: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let choices = Vec::from_iter(choices.into_iter().map(|choice| choice.as_ref().to_owned()));
        let input: String = input.to_lowercase().chars().take(100).collect();
        let closest = (choices.iter())
            .map(|choice| (strsim::osa_distance(&input, &choice.to_lowercase()), choice))
            .filter(|(distance, _)| *distance <= input.len().max(3) / 3)
            .min_by_key(|(distance, _)| *distance);
        match closest {
            Some((_, choice)) => self.help.push(Help::ClosestMatch(choice.clone())),
            None if choices.is_empty() => {}
            None => self.help.push(Help::Choices(choices)),
        }
        self
    }

    /// Renders the diagnostic with the redacted offending line of `text`, the content of `path`.
    pub fn render(self, text: &str, path: &Path) -> ScenarioError {
        let lines: Vec<&str> = text.lines().collect();
        let (line_index, column, length) = self.find_annotation(&lines);
        let redacted_line =
            line_index.map(|index| redact_last_line(&lines[..=index], self.redacts_all_values));
        let path = path.display().to_string();

        let message_text = match *self.kind {
            DiagnosticKind::Message(message) => message,
            DiagnosticKind::Template(error) => error.to_string(),
        };
        let title = match redacted_line {
            Some(_) => message_text.clone(),
            None => format!("{path}: {message_text}"),
        };
        let snippet = line_index
            .zip(redacted_line.as_deref())
            .map(|(index, line)| {
                let to_offset =
                    |column| line.char_indices().nth(column).map_or(line.len(), |c| c.0);
                Snippet::source(line)
                    .line_start(index + 1)
                    .path(path.as_str())
                    .annotation(
                        AnnotationKind::Primary.span(to_offset(column)..to_offset(column + length)),
                    )
            });
        let help = (self.help.iter()).map(|help| {
            Level::HELP.message(help.to_string().replace(char::is_control, "\u{fffd}"))
        });
        let report = Level::ERROR
            .primary_title(title)
            .elements(snippet)
            .elements(help);
        ScenarioError {
            rendered: Renderer::plain().render(&[report]),
            line: line_index.map(|index| index as u32 + 1),
            message: message_text,
        }
    }

    /// Returns the 0-based line and column of the text to underline, and its length in characters.
    fn find_annotation(&self, lines: &[&str]) -> (Option<usize>, usize, usize) {
        let line_index = (self.span.line as usize).min(lines.len()).checked_sub(1);
        let column = (self.span.column as usize).saturating_sub(1);
        let whole_value = (line_index, column, (self.span.length as usize).max(1));
        let (Some(first_index), Some(variable)) = (line_index, &self.focus) else {
            return whole_value;
        };
        let focused = (first_index..lines.len())
            .take(MAX_FOCUS_LINES)
            .find_map(|index| {
                let line = lines[index];
                let start_column = if index == first_index { column } else { 0 };
                let start = line.char_indices().nth(start_column)?.0;
                let braces_offset = start + line[start..].find("{{")?;
                let offset = braces_offset + line[braces_offset..].find(variable.as_str())?;
                Some((
                    Some(index),
                    line[..offset].chars().count(),
                    variable.chars().count(),
                ))
            });
        focused.unwrap_or(whole_value)
    }
}
