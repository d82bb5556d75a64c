//! The inputs of one attempt at one step.

use std::time::Duration;

use super::admission::DynAdmissionPolicy;
use super::body_reader::ParseOptions;
use super::call::{RequestOverrides, TransportCall};
use super::context::TransportContext;
use super::identity::ClientIdentity;
use super::render::RequestRenderer;
use crate::auth::{CookieJar, Credentials};
use crate::scenario::{RenderContext, Step};

#[derive(Clone, Copy)]
pub(super) struct AttemptContext<'a> {
    pub shared: &'a TransportContext,
    /// The owner of the connections and sessions to use.
    pub identity: &'a ClientIdentity,
    pub call: TransportCall<'a>,
    pub step: &'a Step,
    /// Includes the captures of earlier steps, and the cursor.
    pub context: RenderContext<'a>,
    /// The call's overrides that apply to this step.
    pub overrides: &'a RequestOverrides,
    /// The credentials to send: forged, if the overrides have a forgery.
    pub credentials: &'a Credentials,
    /// The caller's credentials before any forgery.
    pub legitimate_credentials: &'a Credentials,
    /// Stores the response's cookies.
    pub cookie_jar: Option<&'a CookieJar>,
    /// Replaces the step's URL when paging by URL.
    pub page_url: Option<&'a str>,
    pub parse_options: ParseOptions,
    /// Admits each request after the first, such as a redirect or a handshake.
    pub admission: &'a dyn DynAdmissionPolicy,
}

impl<'a> AttemptContext<'a> {
    pub fn create_renderer(&self) -> RequestRenderer<'a> {
        RequestRenderer::new(self.context, self.overrides)
    }

    pub fn timeout(&self) -> Duration {
        self.overrides.timeout.unwrap_or(self.step.timeout)
    }
}
