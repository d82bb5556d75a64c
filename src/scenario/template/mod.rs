//! Text and JSON that contain `{{ variables }}`.

mod env;
mod error;
mod expression;
mod json;
mod lookup;
mod part;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

pub use env::{EnvLookup, get_process_env};
pub use error::TemplateError;
pub(super) use error::TemplateParseError;
pub use json::{BATCH_VARIABLE, JsonTemplate};
pub use lookup::RenderedPart;
pub(super) use syntax::is_identifier;
pub use text::Template;
