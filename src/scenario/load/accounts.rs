//! Loads the `setup` and `teardown` requests of generated principals.

use super::context::{LoadContext, RequestDefaults};
use super::request::load_request;
use super::variable_scope::TemplateUsage;
use crate::scenario::error::LoadResult;
use crate::scenario::model::Principals;
use crate::scenario::raw::{self, ListOrMap, Located, ScenarioFile};
use crate::scenario::request::{Auth, Request};

/// This step is separate from loading the principals, because `auth` must be loaded in between.
pub fn add_account_requests(
    context: &LoadContext<'_>,
    principals: &mut Principals,
    file: &ScenarioFile,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<()> {
    let (Principals::Generated(generate), ListOrMap::Map(raw::Generated { generate: raw })) =
        (principals, &file.principals.value)
    else {
        return Ok(());
    };
    if let Some(setup) = &raw.setup {
        let auth = defaults
            .auth
            .clone()
            .filter(|auth| is_usable_before_setup(auth, setup));
        generate.setup = Some(load_account_request(
            context,
            setup,
            &defaults.with_auth(auth),
        )?);
    }
    if let Some(teardown) = &raw.teardown {
        generate.teardown = Some(load_account_request(context, teardown, defaults)?);
    }
    Ok(())
}

/// True if the credentials can be created locally, before the account exists.
fn is_usable_before_setup(auth: &Auth, setup: &raw::Request) -> bool {
    let is_captured = |name: &str| {
        setup
            .iter_capture_names()
            .any(|capture| name.strip_prefix("me.") == Some(capture))
    };
    auth.login.is_none()
        && auth.oauth2.is_none()
        && auth.command.is_none()
        && !auth.list_variables().into_iter().any(is_captured)
}

/// Uses the operator's credentials only if the request identifies the account. `DELETE /me` would
/// otherwise delete the operator.
fn load_account_request(
    context: &LoadContext<'_>,
    raw: &Located<raw::Request>,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Request> {
    let create_scope = || context.create_scope(TemplateUsage::Account);
    let request = load_request(context, raw, create_scope(), defaults)?;
    let identifies_account = ["tenant", "actor", "me"]
        .iter()
        .any(|name| request.uses_variable(name));
    match &context.operator {
        Some(operator) if identifies_account && raw.auth.is_none() => Ok(Request {
            as_operator: true,
            ..load_request(
                context,
                raw,
                create_scope(),
                &defaults.with_auth(operator.clone()),
            )?
        }),
        _ => Ok(request),
    }
}
