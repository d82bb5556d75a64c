//! Splits and compares the names in an API. A list is a string of words in lower case.

/// Converts `name` to lower case and removes its separators.
pub fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// Splits `text` into words in lower case, at punctuation and at camel case boundaries.
pub fn split_words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in text.chars() {
        if character.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = character.is_lowercase() || character.is_ascii_digit();
        spaced.extend(character.to_lowercase());
    }
    (spaced.split(|character: char| !character.is_alphanumeric()))
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// Returns the index in `list` of the normalized `name`.
pub fn find_rank(list: &str, name: &str) -> Option<usize> {
    let name = normalize_name(name);
    list.split_ascii_whitespace().position(|word| word == name)
}

pub fn is_listed(list: &str, name: &str) -> bool {
    find_rank(list, name).is_some()
}

/// Returns the singular of the English noun `word`.
pub fn to_singular(word: &str) -> String {
    if let Some(stem) = word.strip_suffix("ies") {
        format!("{stem}y")
    } else if ["sses", "xes", "ches", "shes"]
        .iter()
        .any(|end| word.ends_with(end))
        && !word.ends_with("caches")
    {
        word[..word.len() - 2].to_owned()
    } else if word.ends_with("ss") || word.ends_with("us") {
        word.to_owned()
    } else {
        word.strip_suffix('s').unwrap_or(word).to_owned()
    }
}

/// True if a field called `name` holds one id or several.
pub fn is_id_name(name: &str) -> bool {
    (split_words(name).last()).is_some_and(|word| is_listed("id ids uuid uuids uid guid", word))
}

/// Returns `tenant` or `actor` if a parameter or field called `name` identifies one.
pub fn infer_identity(name: &str) -> Option<&'static str> {
    let name = normalize_name(name.trim_start_matches("X-").trim_start_matches("x-"));
    let stem = ["ids", "id", "slug", "name"]
        .iter()
        .find_map(|end| name.strip_suffix(end));
    match stem.unwrap_or(&name) {
        "tenant" | "org" | "organization" | "organisation" | "workspace" => Some("tenant"),
        "user" | "actor" | "owner" | "enduser" => Some("actor"),
        _ => None,
    }
}

/// True if `text` is the name of a field or a route, and not an id, a token or an address.
pub fn is_field_name(text: &str) -> bool {
    let digit_count = text.bytes().filter(u8::is_ascii_digit).count();
    let is_version = text
        .strip_prefix('v')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.len() < 9);
    let words = split_words(text);
    let short_word_count = words.iter().filter(|word| word.len() < 3).count();
    (1..=48).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || "_$.".contains(c))
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "_-.:$[]".contains(c))
        && words.iter().all(|word| word.len() < 24)
        && short_word_count < 4
        && (digit_count == 0
            || is_version
            || is_listed("oauth2 a2a s3 k8s i18n base64 sha256 md5 mp3", text))
}
