//! Intercepts a response before the SDK parses it.
//!
//! The SDK's types drop unknown fields, default missing ones and keep only parts of an error, and a
//! marker may be in any of those. So the SDK builds, signs and sends, and this crate reads the
//! bytes.

use std::sync::{Arc, Mutex, PoisonError};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextMut, BeforeTransmitInterceptorContextMut,
};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::config_bag::ConfigBag;

#[derive(Clone, Debug, Default)]
pub(super) struct ResponseInterceptor {
    /// Set before the request is signed.
    headers: http::HeaderMap,
    response: Arc<Mutex<Option<http::Response<SdkBody>>>>,
}

impl ResponseInterceptor {
    pub(super) fn new(headers: http::HeaderMap) -> Self {
        Self {
            headers,
            response: Arc::default(),
        }
    }

    pub(super) fn take_response(&self) -> Option<http::Response<SdkBody>> {
        (self.response.lock().unwrap_or_else(PoisonError::into_inner)).take()
    }
}

impl Intercept for ResponseInterceptor {
    fn name(&self) -> &'static str {
        "ResponseInterceptor"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let headers = context.request_mut().headers_mut();
        for name in self.headers.keys() {
            headers.remove(name);
        }
        for (name, value) in &self.headers {
            headers.try_append(name.clone(), value.clone())?;
        }
        Ok(())
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let sdk_response = context.response_mut();
        let mut response = http::Response::builder().status(sdk_response.status().as_u16());
        for (name, value) in sdk_response.headers() {
            response = response.header(name, value);
        }
        let response =
            response.body(std::mem::replace(sdk_response.body_mut(), SdkBody::empty()))?;
        *self.response.lock().unwrap_or_else(PoisonError::into_inner) = Some(response);
        Ok(())
    }
}
