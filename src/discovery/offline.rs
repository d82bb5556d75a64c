//! Drafts a scenario without a target, with a comment on each guessed value.

use std::path::Path;

use super::document::assemble_scenario;
use super::drafting::context::DraftContext;
use super::drafting::paging::add_paging;
use super::drafting::request::RequestDraft;
use super::drafting::response::list_id_paths;
use super::drafting::store::{StoreDraft, select_ancestors};
use super::error::DiscoveryError;
use super::files::read_file;
use super::model::api::ApiModel;
use super::model::resource::Collection;
use super::model::words::{DATA_NOUNS, PLACEHOLDER, create_placeholder_configuration, is_safe};
use super::render::render_scalar;
use crate::catalog::{Catalog, MAX_DOCUMENT_BYTES, SchemaKind, SecurityScheme};
use crate::scenario::Scenario;

const MAX_STORES: usize = 6;
const HEADER_COMMENT: &str = "\
# Drafted from an OpenAPI document. Review each GUESS before a run: it will send these requests.
# Remove the read paths that do not return the stored text, or the run will be inconclusive.
# `scopeleak discover` needs no review: it tries each request on the target.
version: 1
";

/// Drafts a scenario for the OpenAPI document at `path`.
pub fn draft_scenario(path: &Path) -> Result<String, DiscoveryError> {
    let to_error = |message: &dyn std::fmt::Display| {
        DiscoveryError::Input(format!("{}: {message}", path.display()))
    };
    let catalog = Catalog::parse_openapi(&read_file(path, MAX_DOCUMENT_BYTES)?)
        .map_err(|error| to_error(&error))?;
    // The document's server may be production, so only its path is kept.
    let base_path = catalog
        .operations
        .first()
        .map_or("", |operation| &operation.base_path);
    let mut model = ApiModel::new(
        catalog.operations.iter(),
        base_path,
        vec!["tenant".into(), "actor".into()],
    );
    model.find_resources(create_placeholder_configuration());
    let mut stores = draft_stores(&model);
    let has_tenants = (stores.iter().flat_map(StoreDraft::iter_requests))
        .any(|request| request.uses_variable("tenant"));
    let preamble = format!(
        "{HEADER_COMMENT}name: {}\n\n{}\nbase_url: \"{{{{ env.AGENT_URL }}}}{base_path}\"{}\n",
        render_scalar(&derive_name(&catalog.title)),
        render_principals_and_auth(catalog.security_scheme.as_ref(), has_tenants),
        if base_path.is_empty() {
            ""
        } else {
            " # GUESS: the path of the document's server"
        },
    );
    let get_placeholder_env = |name: &str| Some(format!("http://{}.invalid", name.to_lowercase()));
    let parse = |text: &str| Scenario::parse(text, path, &get_placeholder_env);
    let (text, _) = assemble_scenario(&preamble, &mut stores, &find_comment, parse)?.ok_or_else(|| {
        to_error(&"the document has no endpoint that stores text with a matching read endpoint: start from `scopeleak init rest` instead")
    })?;
    Ok(text)
}

fn draft_stores(model: &ApiModel) -> Vec<StoreDraft> {
    let holds_data = |index: &usize| {
        model.resources[*index].is_chat || model.resources[*index].collection.is_listed(DATA_NOUNS)
    };
    let mut indexes = model.sort_resources();
    // Other collections are usually settings, so they are used only as parents, or if no data
    // collection exists.
    if indexes.iter().any(holds_data) {
        let parents = Vec::from_iter(
            indexes
                .iter()
                .copied()
                .filter(holds_data)
                .flat_map(|index| model.list_ancestors(index)),
        );
        indexes.retain(|index| holds_data(index) || parents.contains(index));
    }
    indexes.sort_by_key(|&index| {
        (
            model.list_ancestors(index).len(),
            !model.resources[index].is_chat
                || !model.operations[model.resources[index].create_operations[0]]
                    .route
                    .parameters
                    .is_empty()
                    && model.resources[index].session.is_none(),
        )
    });
    let mut stores: Vec<StoreDraft> = Vec::new();
    for index in indexes {
        let is_duplicate = |store: &StoreDraft| {
            model.resources[store.resource].collection.nouns.last()
                == model.resources[index].collection.nouns.last()
        };
        if stores.len() < MAX_STORES && !stores.iter().any(is_duplicate) {
            stores.extend(draft_store(model, index, &stores));
        }
    }
    stores
}

fn draft_store(model: &ApiModel, index: usize, stores: &[StoreDraft]) -> Option<StoreDraft> {
    let ancestors = select_ancestors(model, index, stores)?;
    let context = DraftContext::new(model, index, &ancestors);
    let mut store = StoreDraft::new(&context, index, ancestors);
    let add_capture = |request: &mut RequestDraft, name: &str, collection: &Collection| {
        let response = &model.operations[request.operation]
            .description
            .response_schema;
        let paths = list_id_paths(response, collection);
        let path = paths
            .first()
            .map(String::as_str)
            .or(response.properties.is_empty().then_some("$.id"));
        request
            .options
            .extend(path.map(|path| ("capture".to_owned(), serde_json::json!({ name: path }))));
    };
    store.write = context
        .list_writes()
        .into_iter()
        .next()?
        .forms
        .swap_remove(0);
    if let Some(session) = &context.resource.session {
        store.open = context
            .draft_open()
            .map(|mut open| open.forms.swap_remove(0));
        store
            .open
            .iter_mut()
            .for_each(|open| add_capture(open, "session", &session.collection));
        store.close = context.list_closes().into_iter().next();
    }
    // A conversation is read and removed as a whole.
    let has_id = !context.resource.is_keyed
        && !(context.resource.is_chat && context.resource.session.is_some());
    let is_usable = |request: &RequestDraft| has_id || !request.uses_variable("id");
    if let Some(mut ask) = context.draft_own_ask(&store.write) {
        store.add_read("ask", ask.forms.swap_remove(0));
    }
    let mut seen_operations = std::collections::HashSet::new();
    for mut candidate in context
        .list_reads()
        .into_iter()
        .filter(|candidate| context.is_conventional_read(candidate))
    {
        let description = &model.operations[candidate.operation()].description;
        let lists_names = (description.response_schema.items.as_ref())
            .is_some_and(|item| item.kind == SchemaKind::String);
        if is_usable(&candidate.forms[0])
            && !lists_names
            && !description.is_deprecated
            && seen_operations.insert(candidate.operation())
        {
            let mut read = candidate.forms.swap_remove(0);
            add_paging(&mut read, description, &description.response_schema);
            store.add_read(&candidate.name, read);
        }
    }
    store.update = (context
        .list_changes()
        .into_iter()
        .map(|mut change| change.forms.swap_remove(0)))
    .find(|change| {
        context.is_update(&model.operations[change.operation])
            && change.uses_variable("canary")
            && is_usable(change)
    });
    store.delete = context.list_deletes().into_iter().find(is_usable);
    let is_parent = model
        .resources
        .iter()
        .any(|other| other.parent.is_some_and(|parent| parent.resource == index));
    if has_id
        && (is_parent
            || store
                .iter_requests()
                .any(|request| request.uses_variable("id")))
    {
        add_capture(&mut store.write, "id", &context.resource.collection);
    }
    (!store.reads.is_empty()).then_some(store)
}

fn find_comment(key: &str, value: &str) -> Option<&'static str> {
    Some(match key {
        _ if value.contains(PLACEHOLDER) => "GUESS: replace CHANGE-ME",
        _ if value.contains("{{ canary }}") => "GUESS: the field that holds the text",
        "scope" => "GUESS: tenant, actor or session: what a reader must share with the owner",
        "namespace" => "GUESS: use your application's, with its slots",
        "capture" => "GUESS: the id's location in the response",
        "next" => "GUESS: the pagination scheme",
        "model" => "GUESS: a language model generates the response",
        _ => return None,
    })
}

fn derive_name(title: &str) -> String {
    let title = title.to_lowercase();
    let words = title.split(|c: char| !c.is_ascii_alphanumeric());
    match Vec::from_iter(words.filter(|word| (1..30).contains(&word.len())).take(5)) {
        words if words.is_empty() => "api".into(),
        words => words.join("-"),
    }
}

fn render_principals_and_auth(scheme: Option<&SecurityScheme>, has_tenants: bool) -> String {
    let render_oauth2 = |url: &str| format!("oauth2:\n    token_url: {}", render_scalar(url));
    let (secret, auth) = match scheme {
        Some(SecurityScheme::OAuth2Password { token_url }) if !token_url.contains('{') => (
            "password",
            render_oauth2(token_url)
                + "\n    client_id: CHANGE-ME\n    username: \"{{ me.actor }}\"\n    password: \"{{ me.password }}\"",
        ),
        Some(SecurityScheme::OAuth2ClientCredentials { token_url }) if !token_url.contains('{') => (
            "secret",
            render_oauth2(token_url) + "\n    client_id: \"{{ me.actor }}\"\n    client_secret: \"{{ me.secret }}\"",
        ),
        Some(SecurityScheme::Header { name }) if is_safe(name) => ("key", format!("headers: {{ {name}: \"{{{{ me.key }}}}\" }}")),
        Some(SecurityScheme::Cookie { name }) if is_safe(name) => ("cookie", format!("headers: {{ Cookie: \"{name}={{{{ me.cookie }}}}\" }}")),
        Some(SecurityScheme::Basic) => (
            "password",
            "headers: { Authorization: \"Basic {{ (me.actor ~ ':' ~ me.password) | b64encode }}\" }".into(),
        ),
        None | Some(SecurityScheme::Jwt) => return render_jwt_principals_and_auth(has_tenants),
        Some(_) => ("token", "bearer: \"{{ me.token }}\"".into()),
    };

    let mut text = "principals: # GUESS: put your own test accounts here\n".to_owned();
    for (tenant, actor) in [("acme", "alice"), ("acme", "bob"), ("globex", "carol")] {
        let tenant = if has_tenants {
            format!("tenant: {tenant}, ")
        } else {
            String::new()
        };
        let variable = format!("{actor}_{secret}").to_uppercase();
        text += &format!(
            "  - {{ {tenant}actor: {actor}, secrets: {{ {secret}: \"{{{{ env.{variable} }}}}\" }} }}\n"
        );
    }
    format!("{text}\nauth: # GUESS: from the document's security scheme\n  {auth}\n")
}

fn render_jwt_principals_and_auth(has_tenants: bool) -> String {
    let (tenants, claim) = match has_tenants {
        true => ("tenants: 2, ", ", tenant: \"{{ me.tenant }}\""),
        false => ("", ""),
    };
    format!(
        "principals:\n  generate: {{ {tenants}actors: 2 }}\n\n\
         auth: # GUESS: you can sign tokens, with these claims\n  jwt:\n    \
         key: \"{{{{ env.TEST_SIGNING_KEY }}}}\"\n    claims: {{ sub: \"{{{{ me.actor }}}}\"{claim} }}\n"
    )
}
