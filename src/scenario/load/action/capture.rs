//! Loads the entries of `capture`.

use crate::scenario::error::LoadResult;
use crate::scenario::load::values::{
    check_exclusive, parse_field_name, parse_header_name, parse_json_path, parse_regex,
    parse_variable_name,
};
use crate::scenario::load::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::raw::{self, Located, OrderedMap, ShortOrLong, Text, get_span};
use crate::scenario::response::{Capture, CaptureSource};

pub fn load_captures(
    scope: &mut VariableScope<'_>,
    entries: &Option<OrderedMap<Located<ShortOrLong<raw::Capture>>>>,
) -> LoadResult<Vec<Capture>> {
    (entries.iter().flat_map(|entries| entries.iter()))
        .map(|(name, capture)| load_capture(scope, name, capture))
        .collect()
}

/// Loads a capture, and adds its name to `scope` for the following steps.
fn load_capture(
    scope: &mut VariableScope<'_>,
    name: &Text,
    raw: &Located<ShortOrLong<raw::Capture>>,
) -> LoadResult<Capture> {
    let is_caller_field = matches!(scope.usage, TemplateUsage::Login | TemplateUsage::Account);
    let name = match (scope.usage, name.as_str()) {
        _ if is_caller_field => parse_field_name(name)?,
        (TemplateUsage::Open | TemplateUsage::Reference, "session") => name.value.clone(),
        _ if scope.principal_fields.slots.contains(name) => {
            return Err(name
                .to_error(format!(
                    "`{}` is a built-in slot of the principals",
                    name.value
                ))
                .with_help("choose another name, such as `id`"));
        }
        _ => parse_variable_name(name)?,
    };
    scope.add_names([&name]);
    scope.add_prefixed_names("me.", is_caller_field.then_some(&name));

    let (source, regex) = match &raw.value {
        ShortOrLong::Short(path) => (
            CaptureSource::Path(parse_json_path(&raw.with_value(path))?),
            None,
        ),
        ShortOrLong::Long(keys) => {
            check_exclusive(&[
                ("path", get_span(&keys.path)),
                ("header", get_span(&keys.header)),
            ])?;
            let source = match (&keys.path, &keys.header) {
                (Some(path), _) => CaptureSource::Path(parse_json_path(path)?),
                (_, Some(header)) => CaptureSource::Header(parse_header_name(header)?),
                _ if keys.regex.is_some() => CaptureSource::Body,
                _ => return Err(raw.to_error("a capture requires `path`, `header` or `regex`")),
            };
            (source, keys.regex.as_ref().map(parse_regex).transpose()?)
        }
    };
    Ok(Capture {
        name,
        source,
        regex,
        is_url: false,
    })
}
