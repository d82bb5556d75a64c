//! Credentials: what a caller sends, their lifetime, and their forged forms.

pub mod aws;
mod cookies;
mod credentials;
pub mod jwt;

pub use cookies::CookieJar;
pub use credentials::{Credentials, TOKEN_FIELD, create_header_error, format_basic_auth};
