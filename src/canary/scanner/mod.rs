//! Finds markers in bytes, under any supported encoding.
//!
//! Input is scanned in windows at fixed offsets (`stream`), so chunk boundaries cannot affect the
//! result. In each window, escapes are decoded (`escapes`, `rewrite`), and one fast pass
//! (`prefilter`) finds candidate runs: of marker characters (`matcher`, `registry`), and of base64
//! or hex (`encoded`). Decoded runs and compressed members (`compressed`) are scanned recursively,
//! as nested streams. A second pass finds markers that are split into deltas (`fragments`,
//! `chains`).

mod chains;
mod codes;
mod compressed;
mod context;
mod encoded;
mod escapes;
mod fragments;
mod matcher;
mod prefilter;
mod registry;
mod result;
mod rewrite;
mod scan;
mod stream;
mod window;

pub use result::{ScanMatch, ScanResult};
pub use scan::{MarkerScanner, StreamingScan};
