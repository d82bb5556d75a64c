//! Tests of the real binary against servers on loopback.

mod agentcore;
mod auth;
mod blind;
mod cleanup;
mod cloudwatch;
mod commands;
mod correct;
mod cost;
mod escapes;
mod faults;
mod formats;
mod harm;
mod iam;
mod init;
mod interruption;
mod manual;
mod misbehaving;
mod privacy;
mod reports;
mod scan;
mod scenario;
mod schedule;
mod sinks;
mod support;
mod transport;
