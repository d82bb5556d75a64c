//! What an API's description suggests: its collections, and how they contain each other.

pub mod api;
pub mod resource;
pub mod route;
pub mod words;
