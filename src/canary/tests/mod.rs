mod encodings;
mod fragments;
mod limits;
mod precision;
mod reassembly;
mod support;
mod wording;
