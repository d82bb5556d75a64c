//! `scopeleak schema` and `scopeleak completions`: support for editors and shells.

use clap_complete::Shell;

use super::console::print_result;
use super::exit::{Exit, Failure};

pub fn print_schema() -> Result<Exit, Failure> {
    print_result(&crate::scenario::generate_json_schema())
}

pub fn print_completions(shell: Shell, mut command: clap::Command) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "scopeleak", &mut script);
    print_result(&String::from_utf8_lossy(&script))
}
