//! The operations of an API, from OpenAPI or Swagger documents, HAR files and `METHOD /path` lines.
//!
//! This module uses no other, and does no I/O.

mod classify;
mod collection;
mod error;
mod har;
pub mod names;
mod openapi;
mod operation;
mod route;
mod schema;
mod schema_parser;
mod syntax;
#[cfg(test)]
mod tests;

pub use collection::Catalog;
pub use error::{CatalogError, MAX_DOCUMENT_BYTES, MAX_HAR_BYTES};
pub use operation::{
    Body, BodyEncoding, Operation, OperationClass, ParameterLocation, Security, SecurityScheme,
};
pub use route::{RoutePattern, iter_segments, split_parameter};
pub use schema::{Schema, SchemaKind};
