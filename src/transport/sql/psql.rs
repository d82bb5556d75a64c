//! Formats statements for a report, with a `psql` command that runs them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::statement::Statement;
use crate::history::RedactedRequest;
use crate::transport::shell::quote_word;

pub(super) fn format_statements(statements: &[Statement], commits: bool) -> RedactedRequest {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(\d+)").expect("a valid pattern"));
    let (mut lines, mut script, mut settings) =
        (Vec::new(), String::from("BEGIN;\n"), String::new());
    for (statement_index, statement) in statements.iter().enumerate() {
        lines.push(statement.text.clone());
        for (number, value) in (1..).zip(&statement.values) {
            lines.push(format!(
                "${number} = {}",
                value.as_deref().unwrap_or("NULL")
            ));
            settings.extend(value.as_ref().map(|value| {
                format!(
                    " -v {}",
                    quote_word(&format!("s{statement_index}v{number}={value}"))
                )
            }));
        }
        script += &PARAMETER.replace_all(&statement.text, |found: &Captures<'_>| {
            let index = found[1]
                .parse()
                .ok()
                .and_then(|number: usize| number.checked_sub(1));
            match index.and_then(|index| statement.values.get(index)) {
                Some(Some(_)) => format!(":'s{statement_index}v{}'", &found[1]),
                Some(None) => "NULL".into(),
                None => found[0].into(),
            }
        });
        script += "\n;\n";
    }
    script += if commits { "COMMIT;" } else { "ROLLBACK;" };
    RedactedRequest {
        lines,
        command: Some(format!(
            "printf '%s\\n' {} | psql \"${{DATABASE_URL}}\"{settings}",
            quote_word(&script)
        )),
    }
}
