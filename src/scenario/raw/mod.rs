//! The file format, before validation. The doc comments of these types are the descriptions in the
//! JSON Schema.

mod agentcore;
mod credentials;
mod file;
mod request;
mod transports;
mod value;
pub mod yaml;

pub use agentcore::*;
pub use credentials::*;
pub use file::*;
pub use request::*;
pub use transports::*;
pub use value::{ListOrMap, Located, OrderedMap, RawJson, ShortOrLong, Text, TextList, get_span};
