//! Arguments, wiring and exit codes. The only module that prints.

mod alarm;
mod cleanup;
mod command;
mod console;
mod demo;
mod discover;
mod doctor;
mod exit;
mod init;
mod lab;
mod options;
mod plan;
mod progress;
mod report;
mod run;
mod scan;
mod schema;
mod signals;
mod transcripts;

pub use command::main;
