//! Exit codes, and the errors that end a command.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

/// The process's exit code. The numbers are a public contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The verdict is isolated, or a command without a verdict succeeded.
    Success = 0,
    Leak = 1,
    /// Invalid arguments or an invalid scenario.
    Usage = 2,
    Inconclusive = 3,
    /// Isolated, but publishing or cleanup failed.
    Unfinished = 4,
    /// Interrupted before any leak was found.
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A message for standard error, and the exit code.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        let message = message.to_string();
        Self { exit, message }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub(super) fn print(self) -> Exit {
        // Rendered scenario diagnostics already have the prefix.
        let message = self.message.strip_prefix("error: ");
        // Unlike `eprintln!`, this does not panic on a closed pipe, which would change the exit
        // code.
        let _ = writeln!(
            anstream::stderr(),
            "error: {}",
            message.unwrap_or(&self.message)
        );
        self.exit
    }
}
