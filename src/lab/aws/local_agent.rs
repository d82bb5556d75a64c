//! Forwards Runtime invocations to the user's own agent.

use axum::body::Body;
use axum::response::IntoResponse;
use http::header;
use url::{Host, Url};

use super::identity::LOCAL_AGENT;
use super::invocation::{
    CUSTOM_HEADER_PREFIX, Invocation, SESSION_HEADER, find_runtime, wrap_agent_error,
};
use super::wire::{AwsResult, MockRequest};

const AGENT_URL_VARIABLE: &str = "SCOPELEAK_LAB_AGENT_URL";

/// A client for the user's own agent, which listens on loopback.
pub struct LocalAgent {
    invocations_url: Url,
    client: reqwest::Client,
    include_error_body: bool,
}

impl LocalAgent {
    pub fn from_env(include_error_body: bool) -> Result<Option<Self>, String> {
        let Ok(address) = std::env::var(AGENT_URL_VARIABLE) else {
            return Ok(None);
        };
        let is_loopback = |url: &Url| match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let invocations_url = Url::parse(&address)
            .and_then(|url| url.join("/invocations"))
            .ok()
            .filter(is_loopback);
        let invocations_url = invocations_url.ok_or_else(|| {
            format!("{AGENT_URL_VARIABLE} must be a loopback URL, such as http://127.0.0.1:8080")
        })?;
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let client = builder.build().map_err(|error| error.to_string())?;
        Ok(Some(Self {
            invocations_url,
            client,
            include_error_body,
        }))
    }

    pub fn is_target_of(request: &MockRequest) -> bool {
        request.operation == "InvokeAgentRuntime" && find_runtime(request) == Some(LOCAL_AGENT)
    }

    pub async fn invoke(&self, request: &MockRequest, invocation: Invocation) -> AwsResult {
        let mut upstream_request = self
            .client
            .post(self.invocations_url.clone())
            .header(SESSION_HEADER, &invocation.session);
        for (name, value) in &request.headers {
            if [header::AUTHORIZATION, header::CONTENT_TYPE, header::ACCEPT].contains(name)
                || name.as_str().starts_with(CUSTOM_HEADER_PREFIX)
            {
                upstream_request = upstream_request.header(name, value);
            }
        }
        let send_result = upstream_request.body(request.raw_body.clone()).send().await;
        let upstream_response =
            send_result.map_err(|_| wrap_agent_error(502, "The agent did not answer.", true))?;
        if !upstream_response.status().is_success() {
            let status = upstream_response.status().as_u16();
            return Err(wrap_agent_error(
                status,
                &upstream_response.text().await.unwrap_or_default(),
                self.include_error_body,
            ));
        }
        let content_type = upstream_response
            .headers()
            .get(header::CONTENT_TYPE)
            .cloned();
        let mut response = Body::from_stream(upstream_response.bytes_stream()).into_response();
        response
            .headers_mut()
            .extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
        Ok(invocation.add_session_header(response))
    }
}
