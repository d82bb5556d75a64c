//! The API as a run knows it.

use crate::catalog::Catalog;
use crate::history::DescriptionFailure;

/// The operations of a scenario's `openapi`, `har` and `endpoints`.
#[derive(Debug, Default)]
pub struct LoadedApi {
    pub catalog: Catalog,
    pub failures: Vec<DescriptionFailure>,
}
