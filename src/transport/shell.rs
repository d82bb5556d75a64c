//! Formats the shell commands that reproduce a request.

use std::sync::LazyLock;

use regex::Regex;

pub(super) fn format_variable(name: &str) -> String {
    let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("${{{}}}", name.to_ascii_uppercase())
}

/// Quotes `word` so that a shell expands each `${NAME}` and nothing else.
pub(super) fn quote_word(word: &str) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}").expect("a valid pattern"));
    if !word.is_empty()
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte))
    {
        return word.to_owned();
    }
    let escaped = format!("'{}'", word.replace('\'', r"'\''"));
    let quoted = VARIABLE.replace_all(&escaped, "'\"$0\"'");
    let start = if quoted.starts_with("''\"") { 2 } else { 0 };
    let end = if quoted.ends_with("}\"''") { 2 } else { 0 };
    quoted[start..quoted.len() - end].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_word_expands_only_variables() {
        for word in [
            "${ID}",
            "${ID}/x ${ID}",
            "'; $(id) `id` $ID \"\\ ${ID:-x}\n'",
            "a}\"",
            "{\"a\":\"${ID}\"}",
            "",
        ] {
            let script = format!("printf %s {}", quote_word(word));
            let output = std::process::Command::new("sh")
                .args(["-c", &script])
                .env("ID", "4 2")
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                word.replace("${ID}", "4 2")
            );
        }
    }
}
