//! Formats legitimate requests and their responses for `--show-responses`, with secrets masked.

use std::cmp::Reverse;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use crate::history::ResponseClass;
use crate::report::terminal::escape_line;
use crate::scenario::Scenario;
use crate::transport::{MIN_SECRET_LENGTH, Transcript};

const MASK: &str = "***";
const MAX_BODY_CHARACTERS: usize = 2000;

/// Matches a JWT, or a field whose name suggests a credential. Group 1 is kept.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?i:passw|secret|token|authorization|api[_-]?key|cookie|credential)[\w-]*";
    let field = format!(r#"({name}(?:"\s*:\s*"|=))[^"&\s](?:[^"&\\\n]|\\.)*"#);
    Regex::new(&format!(r"{field}|eyJ[\w-]+\.[\w-]+\.[\w-]*")).expect("the pattern is valid")
});

/// Shows one exchange for each request of the scenario: the one that went worst.
pub fn format_transcripts(transcripts: &[Transcript], scenario: &Scenario) -> String {
    let environment = (scenario.environment.iter().map(|(_, value)| value))
        .filter(|value| !value.starts_with("http") || value.contains('@'));
    let mut secrets: Vec<&String> = (transcripts.iter())
        .flat_map(|transcript| &transcript.secrets)
        .chain(environment)
        .filter(|secret| secret.len() >= MIN_SECRET_LENGTH)
        .collect();
    secrets.sort_by_key(|secret| (Reverse(secret.len()), *secret));
    secrets.dedup();
    let mask_secrets = |text: &str| {
        let text =
            (secrets.iter()).fold(text.to_owned(), |text, secret| text.replace(*secret, MASK));
        CREDENTIAL
            .replace_all(&text, format!("${{1}}{MASK}"))
            .into_owned()
    };

    // An earlier attempt of the same caller was retried, or polled again.
    let last_attempts: IndexMap<_, _> = (transcripts.iter())
        .map(|transcript| ((transcript.line, &transcript.caller), transcript))
        .collect();
    let mut selected: Vec<&Transcript> = last_attempts.into_values().collect();
    selected.sort_by_key(|transcript| {
        let observation = &transcript.observation;
        let is_success = observation.class == ResponseClass::Success;
        (
            transcript.line,
            is_success,
            observation.marker_matches.len(),
        )
    });
    selected.dedup_by_key(|transcript| transcript.line);

    let mut lines = Vec::new();
    for transcript in selected {
        let source = scenario.source_path.display();
        lines.push(match transcript.line {
            0 => format!("{source}, as {}", transcript.caller),
            line => format!("{source}:{line}, as {}", transcript.caller),
        });
        let request = transcript.request.lines.iter();
        lines.extend(request.map(|line| format!("  > {}", mask_secrets(line))));
        lines.push(format!("  < {}", transcript.observation));
        let body = mask_secrets(&String::from_utf8_lossy(&transcript.body));
        let mut excerpt: String = body.chars().take(MAX_BODY_CHARACTERS).collect();
        excerpt.extend((excerpt.len() < body.len()).then_some(" [truncated]"));
        lines.extend(excerpt.lines().map(|line| format!("  < {line}")));
        lines.push(String::new());
    }
    lines.iter().map(|line| escape_line(line) + "\n").collect()
}
