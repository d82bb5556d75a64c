//! Sends single calls to a stub server, and checks the requests and the observations.

mod harness;
mod links;
mod logins;
mod operations;
mod overrides;
mod protocols;
mod responses;
mod streams;
mod stub_server;
