//! Sends one message to a server, over whichever transport the server has.

use super::message::{McpMessage, RevisionChoice};
use super::{stdio, streamable_http};
use crate::history::TransportError;
use crate::scenario::McpServer;
use crate::transport::attempt::AttemptContext;
use crate::transport::response::AttemptResponse;

#[derive(Clone, Copy)]
pub(super) struct McpChannel<'a> {
    pub attempt: &'a AttemptContext<'a>,
    pub server: &'a McpServer,
    pub revision: RevisionChoice,
}

impl McpChannel<'_> {
    pub async fn send_message(
        self,
        message: &McpMessage,
    ) -> Result<AttemptResponse, TransportError> {
        let Self {
            attempt, revision, ..
        } = self;
        match self.server {
            McpServer::Http(endpoint) => {
                Box::pin(streamable_http::send_message(
                    attempt, endpoint, revision, message,
                ))
                .await
            }
            McpServer::Stdio { argv, env } => {
                Box::pin(stdio::send_message(attempt, argv, env, revision, message)).await
            }
        }
    }
}
