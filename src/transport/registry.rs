//! Maps each action to its transport.

use super::protocol::Transport;
use crate::scenario::Action;

pub(super) fn select_transport(action: &Action) -> &dyn Transport {
    match action {
        Action::Http(request) => request,
        Action::WebSocket(request) => request,
        Action::Mcp(request) => request,
        Action::A2a(request) => request,
        Action::Sql(request) => request,
        Action::Command(request) => request,
        Action::Aws(request) => request,
    }
}
