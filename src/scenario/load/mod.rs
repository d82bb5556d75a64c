//! Validates each section of a raw scenario file, and converts it to the model's types.

mod accounts;
mod action;
mod agentcore;
mod api;
mod context;
mod credentials;
mod distinct_credentials;
mod endpoint;
mod paging;
mod principal_fields;
mod principals;
mod prompt_cache;
mod receiver;
mod request;
mod scope;
mod settings;
mod sink;
mod step;
mod store;
mod store_links;
mod store_rules;
mod template_parser;
mod url;
mod values;
mod variable_scope;

pub(super) use accounts::add_account_requests;
pub(super) use api::load_api_description;
pub(super) use context::{LoadContext, RequestDefaults};
pub(super) use distinct_credentials::check_distinct_credentials;
pub(super) use principals::load_principals;
pub(super) use prompt_cache::load_prompt_cache;
pub(super) use request::load_auth;
pub(super) use scope::check_separation;
pub(super) use settings::{
    check_version, load_accepted_findings, load_cloudwatch, load_name, load_network, load_wording,
};
pub(super) use sink::load_sink;
pub(super) use store::load_store;
pub(super) use url::UrlRegistry;
