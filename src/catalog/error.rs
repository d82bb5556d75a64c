//! The limits on a description, and the reasons to reject one.

pub const MAX_DOCUMENT_BYTES: usize = 32 << 20;
/// Browsers save response bodies, so HAR files are larger than documents.
pub const MAX_HAR_BYTES: usize = 128 << 20;
pub const MAX_OPERATIONS: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("the file is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the description has more than the limit of {MAX_OPERATIONS} operations")]
    TooManyOperations,
    #[error("the file is not UTF-8 text")]
    NotText,
    /// Has only the position, since a parser's message may quote the input.
    #[error("the file is not valid {format}: error at line {line}, column {column}")]
    Syntax {
        format: &'static str,
        line: u64,
        column: u64,
    },
    #[error("the YAML document has too many values or levels after alias expansion")]
    TooComplex,
    #[error(
        "the file is not an OpenAPI 3 document, nor Swagger 2: `openapi: 3.x` or `swagger: 2.0` is missing"
    )]
    NotOpenApi,
    #[error("the OpenAPI 3 or Swagger 2 document has no `paths`")]
    NoPaths,
    #[error("the file is not a HAR file: `log.entries` is missing or malformed")]
    NotHar,
    #[error("expected a method and a path, as in `GET /chats/{{id}}/export`")]
    InvalidRoute,
}
