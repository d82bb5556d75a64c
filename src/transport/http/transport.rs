//! The transport for `http` steps.

use futures_util::future::BoxFuture;
use http::HeaderMap;

use super::curl::format_http_request;
use super::request_builder::HttpRequest;
use super::send::send_request;
use crate::history::{RedactedRequest, TransportError};
use crate::scenario::{BodyTemplate, HttpAction};
use crate::transport::attempt::AttemptContext;
use crate::transport::call::TransportCall;
use crate::transport::protocol::{DefaultPaging, Transport, TransportCapabilities};
use crate::transport::render::RequestRenderer;
use crate::transport::response::AttemptResponse;

impl Transport for HttpAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        TransportCapabilities {
            has_body_fields: !matches!(self.body, None | Some(BodyTemplate::Text(_))),
            ..TransportCapabilities::for_http()
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError> {
        HttpRequest::render(self, renderer, credential_headers).map(drop)
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(async move {
            let request = HttpRequest::render(
                self,
                &mut attempt.create_renderer(),
                &attempt.credentials.headers,
            )?;
            Ok(send_request(attempt, &self.endpoint, request).await)
        })
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        let request = HttpRequest::render(self, renderer, &credential_headers)?;
        Ok(format_http_request(request, credential_headers, call))
    }

    fn get_default_paging(&self) -> Option<DefaultPaging<'_>> {
        Some(DefaultPaging::LinkHeader(self))
    }
}
