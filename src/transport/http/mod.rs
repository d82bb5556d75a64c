//! HTTP, for plain requests and for the protocols built on it.

mod client_pool;
mod curl;
mod decode;
mod next_page;
mod raw_connection;
mod request_builder;
mod route;
mod send;
mod sigv4;
mod transport;
mod version;

pub(super) use curl::{format_http_request, unescape_variables};
pub(super) use next_page::{find_next_link, is_sibling_object};
pub(super) use request_builder::{HttpRequest, render_url_template};
pub(super) use send::{build_response, send_request};
