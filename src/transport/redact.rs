//! Formats a call for a report, with no secret, environment value or response text.

use http::{HeaderMap, HeaderValue};

use super::call::{ForgeryKind, RequestOverrides, TransportCall};
use super::registry::select_transport;
use super::render::RequestRenderer;
use super::shell::format_variable;
use crate::auth::{Credentials, TOKEN_FIELD};
use crate::history::{RedactedRequest, TransportError};
use crate::scenario::{Auth, Fields, RenderContext, Scenario, Step};

/// `slots` are the fields of `me` that are not secret.
pub(super) fn redact_call(
    scenario: &Scenario,
    me: &Fields,
    slots: &Fields,
    call: TransportCall<'_>,
) -> RedactedRequest {
    // A unique JSON-RPC id would make the same request format differently each time.
    let overrides = RequestOverrides {
        rpc_id: call.overrides.rpc_id.or(Some(1)),
        ..call.overrides.clone()
    };
    let call = TransportCall {
        overrides: &overrides,
        ..call
    };
    let mut bindings = call.bindings.clone();

    let (mut lines, mut commands) = (Vec::new(), Vec::new());
    for step in &call.request.steps {
        let me = redact_me(scenario, me, slots, step);
        let context = RenderContext {
            me: &me,
            bindings: &bindings,
            masks_secrets: true,
        };
        match redact_step(call, step, context) {
            Ok(redacted) => {
                lines.extend(redacted.lines);
                commands.push(redacted.command);
            }
            Err(fault) => {
                lines.push(fault.to_string());
                commands.push(None);
            }
        }
        for name in step.captures.iter().map(|capture| &capture.name) {
            bindings.set(name.clone(), format_variable(name));
        }
    }
    RedactedRequest {
        lines,
        command: commands
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|commands| commands.join("\n")),
    }
}

/// Keeps the principal's slots. Its secrets, and the captures of a login or `setup`, become shell
/// variables.
fn redact_me(scenario: &Scenario, me_fields: &Fields, slots: &Fields, step: &Step) -> Fields {
    let logins = (step.auth.iter().chain(&scenario.auth)).flat_map(|auth| &auth.login);
    let captured = logins
        .flat_map(|login| login.iter_captures())
        .map(|capture| capture.name.as_str());
    let names = me_fields
        .keys()
        .map(String::as_str)
        .chain(captured)
        .chain([TOKEN_FIELD]);
    let redact_value = |name: &str| match slots.get(name) {
        Some(slot) if me_fields.get(name) == Some(slot) => slot.clone(),
        _ if matches!(name, "tenant" | "actor") => format_variable(&format!("my_{name}")).into(),
        _ => format_variable(name).into(),
    };
    names
        .map(|name| (name.to_owned(), redact_value(name)))
        .collect()
}

fn redact_step(
    call: TransportCall<'_>,
    step: &Step,
    context: RenderContext<'_>,
) -> Result<RedactedRequest, TransportError> {
    let renderer = &mut RequestRenderer::new(context, call.overrides);
    let forgery = call.overrides.forgery.as_ref().map(|forgery| forgery.kind);
    let credentials = (step
        .auth
        .as_ref()
        .map(|auth| redact_credentials(auth, forgery, context)))
    .transpose()?
    .unwrap_or_default();
    select_transport(&step.action).redact(renderer, credentials, call)
}

fn redact_credentials(
    auth: &Auth,
    forgery: Option<ForgeryKind>,
    context: RenderContext<'_>,
) -> Result<HeaderMap, TransportError> {
    let token = match forgery {
        None => "${TOKEN}",
        Some(ForgeryKind::NoToken) => return Ok(HeaderMap::new()),
        Some(ForgeryKind::Altered) => "${ALTERED_TOKEN}",
        Some(ForgeryKind::Unsigned) => "${UNSIGNED_TOKEN}",
        Some(ForgeryKind::Expired) => "${EXPIRED_TOKEN}",
        Some(ForgeryKind::OtherAudience) => "${OTHER_AUDIENCE_TOKEN}",
        Some(ForgeryKind::OtherIssuer) => "${OTHER_ISSUER_TOKEN}",
    };
    let mut texts = Vec::new();
    if auth.bearer.is_some() || Credentials::sends_token_as_bearer(auth) {
        texts.push(("authorization", format!("Bearer {token}")));
    }
    for (name, template) in &auth.headers {
        let text = match template.iter_variables().next() {
            Some(_) => template.render_text(context)?.replace("${TOKEN}", token),
            None => format_variable(name),
        };
        texts.push((name, text));
    }
    if auth.login.is_some() && texts.is_empty() {
        texts.push(("cookie", token.replace("TOKEN", "COOKIES")));
    }
    let parsed = texts
        .into_iter()
        .filter_map(|(name, text)| Some((name.parse().ok()?, text.parse().ok()?)));
    Ok(parsed
        .collect::<Vec<(http::HeaderName, HeaderValue)>>()
        .into_iter()
        .collect())
}
