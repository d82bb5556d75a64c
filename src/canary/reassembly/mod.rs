//! Reassembles the text of a streamed response from its deltas, for any vendor's format.

mod buffers;
mod frames;
mod json;
mod reassembler;

pub use frames::split_frames;
#[cfg(test)]
pub use reassembler::ReassembledStream;
pub use reassembler::{Reassembler, StreamFraming, reassemble_texts};
