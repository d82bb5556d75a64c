//! Loads `openapi`, `har`, `endpoints` and `exclude`.

use super::context::{LoadContext, RequestDefaults};
use super::template_parser::resolve_text;
use super::variable_scope::TemplateUsage;
use crate::catalog::{Catalog, RoutePattern};
use crate::scenario::api::{ApiDescription, ApiDocument, DocumentLocation};
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{ScenarioFile, Text, TextList};

pub fn load_api_description(
    context: &LoadContext<'_>,
    file: &ScenarioFile,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<ApiDescription> {
    let list = |texts: &Option<TextList>| Vec::from_iter(texts.iter().flat_map(TextList::to_list));
    let mut api = ApiDescription {
        timeout: defaults.timeout,
        ..ApiDescription::default()
    };
    for (key, texts) in [("openapi", &file.openapi), ("har", &file.har)] {
        for text in list(texts) {
            api.documents.push(load_document(context, key, &text)?);
        }
    }
    for text in list(&file.endpoints) {
        Catalog::parse_endpoint(&resolve_text(context.source, &text)?)
            .and_then(|catalog| api.endpoints.merge(catalog))
            .map_err(|error| text.to_error(error.to_string()))?;
    }
    for text in list(&file.exclude) {
        let pattern = RoutePattern::parse(&resolve_text(context.source, &text)?);
        (api.exclusions).push(pattern.map_err(|_| {
            text.to_error("an `exclude` entry must be a path, or a method and a path")
                .with_help("write it as `GET /admin/*` or `/admin/*`")
        })?);
    }

    let mut sources = [&file.openapi, &file.har, &file.endpoints].into_iter();
    if let Some(first) = sources.find_map(|texts| list(texts).into_iter().next()) {
        let store_url = (file.stores.iter()).find_map(|(_, store)| store.base_url.as_ref());
        let Some(base_url) = defaults.base_url.or(store_url) else {
            return Err(first
                .to_error("the API's paths have no URL to be appended to")
                .with_help("add `base_url:` at the top of the file"));
        };
        let (parser, empty_path) = (
            &mut context.create_parser(TemplateUsage::Erase),
            first.with_value(""),
        );
        api.base_url = Some((context.urls).parse_url(parser, &empty_path, Some(base_url))?);
        api.line = first.span.line;
    }
    Ok(api)
}

fn load_document(
    context: &LoadContext<'_>,
    key: &'static str,
    text: &Text,
) -> LoadResult<ApiDocument> {
    let resolved = resolve_text(context.source, text)?.value;
    let location = if resolved.contains("://") {
        let parser = &mut context.create_parser(TemplateUsage::Constant);
        DocumentLocation::Url(context.urls.parse_url(parser, text, None)?)
    } else if resolved.trim().is_empty() {
        return Err(text.to_error(format!("`{key}` must be a URL or the path of a file")));
    } else {
        DocumentLocation::File(resolved.into())
    };
    Ok(ApiDocument {
        key,
        location,
        line: text.span.line,
    })
}
