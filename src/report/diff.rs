//! Marks the differences between the legitimate request and the attack request.

use serde::Serialize;

use super::text::escape_unprintable;
use crate::history::RedactedRequest;

/// One escaped line of a request, split around the part that the other request lacks.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct DiffLine {
    pub differs: bool,
    pub before: String,
    pub marked: String,
    pub after: String,
}

/// The lines of `request`, marked where they differ from `other`. If `other` is `None`, nothing is
/// marked.
pub(super) fn compare_requests(
    request: Option<&RedactedRequest>,
    other: Option<&RedactedRequest>,
) -> Vec<DiffLine> {
    let own_lines = request.map_or(&[][..], |request| &request.lines);
    let other = other.map_or(own_lines, |other| &other.lines);
    let unmatched: Vec<_> = (other.iter())
        .filter(|line| !own_lines.contains(line))
        .map(|line| escape_unprintable(line))
        .collect();
    let unmatched: Vec<_> = unmatched.iter().map(|line| tokenize_line(line)).collect();
    let compared = own_lines.iter().map(|line| {
        if other.contains(line) {
            DiffLine {
                before: escape_unprintable(line).into_owned(),
                ..DiffLine::default()
            }
        } else {
            mark_line(&tokenize_line(&escape_unprintable(line)), &unmatched)
        }
    });
    compared.collect()
}

/// Marks `line` against the candidate with the longest common prefix, or entirely if none has one.
fn mark_line(line: &[&str], candidates: &[Vec<&str>]) -> DiffLine {
    let common_lengths = candidates.iter().map(|other| {
        let start = line.iter().zip(other).take_while(|(a, b)| a == b).count();
        let ends = line[start..].iter().rev().zip(other[start..].iter().rev());
        (start, ends.take_while(|(a, b)| a == b).count())
    });
    let closest = common_lengths.filter(|(start, _)| *start > 0).max();
    let (start, end) = closest.unwrap_or_default();
    let end = line.len() - end;
    DiffLine {
        differs: true,
        before: line[..start].concat(),
        marked: line[start..end].concat(),
        after: line[end..].concat(),
    }
}

/// Splits `line` into ids and single other characters.
fn tokenize_line(line: &str) -> Vec<&str> {
    let is_id_character =
        |character: char| character.is_alphanumeric() || matches!(character, '-' | '_' | '$');
    let mut tokens = Vec::new();
    let mut rest = line;
    while let Some(first) = rest.chars().next() {
        let id_length = rest
            .find(|character| !is_id_character(character))
            .unwrap_or(rest.len());
        let (token, tail) = rest.split_at(id_length.max(first.len_utf8()));
        tokens.push(token);
        rest = tail;
    }
    tokens
}

/// Both requests as a unified diff: `-` for `legitimate` only, `+` for `attack` only, a space for
/// both.
pub(super) fn build_unified_diff<'a>(
    legitimate: &'a [DiffLine],
    attack: &'a [DiffLine],
) -> Vec<(char, &'a DiffLine)> {
    let mut diff_lines = Vec::new();
    let mut legitimate = legitimate.iter().peekable();
    for line in attack {
        while let Some(removed) = legitimate.next_if(|line| line.differs) {
            diff_lines.push(('-', removed));
        }
        if !line.differs {
            legitimate.next();
        }
        diff_lines.push((if line.differs { '+' } else { ' ' }, line));
    }
    diff_lines.extend(
        legitimate
            .filter(|line| line.differs)
            .map(|line| ('-', line)),
    );
    diff_lines
}
