//! Loads the `receiver`, `register` and `unregister` of a sink.

use std::net::SocketAddr;

use url::Url;

use super::context::{LoadContext, RequestDefaults};
use super::request::load_request;
use super::template_parser::resolve_text;
use super::variable_scope::TemplateUsage;
use crate::scenario::error::LoadResult;
use crate::scenario::model::{ReceiverConfig, RegistrationRequests};
use crate::scenario::raw::{self, Text};

pub fn load_receiver(
    context: &LoadContext<'_>,
    sink: &raw::Sink,
    raw: &raw::Receiver,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<ReceiverConfig> {
    let listen = resolve_text(context.source, &raw.listen)?;
    let address: SocketAddr =
        (listen.replace("localhost:", "127.0.0.1:").parse()).map_err(|_| {
            (raw.listen
                .to_error("`listen` must be an IP address and a port"))
            .with_help("write it as `127.0.0.1:4318`; port 0 selects a free one")
        })?;
    let url = (raw.url.as_ref().map(|url| load_url(context, url))).transpose()?;
    let registration = load_registration(context, sink, defaults)?;
    let error = match (&url, &registration, &sink.scope) {
        (_, None, Some(scope)) => {
            scope.to_error("a receiver with a `scope` requires `register`, to give out its URLs")
        }
        (None, Some(_), _) if address.ip().is_unspecified() => raw
            .listen
            .to_error("the target cannot connect to this address")
            .with_help("add `url`, the address by which the target reaches the receiver"),
        (Some(_), ..) | (_, None, _) if address.port() == 0 => raw
            .listen
            .to_error("with `url` or without `register`, `listen` requires a port other than 0"),
        _ => {
            return Ok(ReceiverConfig {
                address,
                url,
                registration,
            });
        }
    };
    Err(error)
}

fn load_url(context: &LoadContext<'_>, raw: &Text) -> LoadResult<String> {
    let is_base_url = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    let url = Url::parse(&resolve_text(context.source, raw)?).ok();
    let url = url.filter(is_base_url).ok_or_else(|| {
        raw.to_error("`url` must be an http:// or https:// URL without credentials or a query")
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn load_registration(
    context: &LoadContext<'_>,
    sink: &raw::Sink,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Option<RegistrationRequests>> {
    let (raw_register, raw_unregister) = match (&sink.register, &sink.unregister) {
        (Some(register), Some(unregister)) => (register, unregister),
        (Some(request), None) | (None, Some(request)) => {
            return Err(
                (request.to_error("`register` and `unregister` require each other"))
                    .with_help("the target would otherwise keep sending data after the run"),
            );
        }
        (None, None) => return Ok(None),
    };
    let create_scope = || {
        let mut variables = context.create_scope(TemplateUsage::Account);
        variables.add_names(["receiver_url"]);
        variables
    };
    let register = load_request(context, raw_register, create_scope(), defaults)?;
    if !register.uses_variable("receiver_url") {
        return Err(raw_register.to_error("`register` does not send `{{ receiver_url }}`"));
    }
    let mut variables = create_scope();
    variables.add_names(raw_register.iter_capture_names());
    Ok(Some(RegistrationRequests {
        register,
        unregister: load_request(context, raw_unregister, variables, defaults)?,
    }))
}
