//! The cause and the fix of each kind of id collision.

use indexmap::IndexSet;

use crate::probe::descriptor::Remediation;

/// How a target that leaks to `variant` processes ids, and which ids then collide.
fn describe_collision(variant: &str) -> Option<(&'static str, &'static str)> {
    let kind = variant.trim_end_matches(":tenant");
    let (family, detail) = kind.split_once('-').unwrap_or((kind, ""));
    let separator = match detail {
        "colon" => "with `:`",
        "dot" => "with `.`",
        "hyphen" => "with `-`",
        "underscore" => "with `_`",
        "star" => "with `*`",
        "none" => "of varying length",
        _ => "with `/`",
    };
    Some(match family {
        "prefix" => ("matched by prefix", "that begin with another id"),
        "parent" => ("matched as paths", separator),
        "underscore" => ("used as patterns", "with `_`"),
        "percent" => ("used as patterns", "with `%`"),
        "wildcard" => ("used as patterns", separator),
        "case" => ("compared case-insensitively", "that differ only in case"),
        "separator" => ("joined into one key without escaping", separator),
        "sanitised" => (
            "sanitised before use",
            "that differ only in punctuation or spaces",
        ),
        "truncated" => ("truncated", "longer than the part that is kept"),
        "unicode" => ("normalised", "outside ASCII"),
        "quote" => ("put into a query unescaped", "with quotes"),
        _ => return None,
    })
}

pub fn build_remediation(variants: &[String]) -> Option<Remediation> {
    let collisions = variants
        .iter()
        .filter_map(|variant| describe_collision(variant));
    let (causes, ids): (IndexSet<_>, IndexSet<_>) = collisions.unzip();
    if ids.is_empty() {
        return None;
    }
    let causes = Vec::from_iter(causes).join(", or ");
    let ids = Vec::from_iter(ids).join(", and ids ");
    let cause = format!("Ids are {causes}, so one account's id reaches another's data.");
    let fix = format!(
        "Match whole ids exactly. Or sign-up must forbid ids {ids}; if it does, state its rule in `id_pattern`."
    );
    Some(Remediation {
        cause: cause.into(),
        fix: fix.into(),
    })
}
