//! A WebSocket server that runs a test's handler for each connection.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{Error, Message, WebSocket, accept_hdr};

/// How often a connection that waits for a message checks for messages to push.
const PUSH_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct ServerSocket {
    /// The path and query of the handshake.
    pub target: String,
    pub bearer_token: String,
    /// Pushes a message to this connection from any thread.
    pub push_sender: Sender<String>,
    push_receiver: Receiver<String>,
    socket: WebSocket<TcpStream>,
}

impl ServerSocket {
    /// Returns the next text message, or `None` once the client has closed the connection.
    pub fn receive_text(&mut self) -> Option<String> {
        loop {
            while let Ok(text) = self.push_receiver.try_recv() {
                self.send_text(text);
            }
            match self.socket.read() {
                Ok(Message::Text(text)) => return Some(text.to_string()),
                Ok(_) => {}
                Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(_) => return None,
            }
        }
    }

    pub fn send_text(&mut self, text: impl ToString) {
        let _ = self.socket.send(Message::text(text.to_string()));
    }

    pub fn close(&mut self, code: u16) {
        let _ = self.socket.close(Some(CloseFrame {
            code: code.into(),
            reason: "".into(),
        }));
    }
}

/// Serves until the test process exits, and returns a `ws://` URL.
pub fn start_socket_server(handler: impl Fn(&mut ServerSocket) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    let handler = Arc::new(handler);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            thread::spawn(move || {
                if let Some(mut socket) = accept_socket(stream) {
                    handler(&mut socket);
                    while socket.receive_text().is_some() {}
                }
            });
        }
    });
    url
}

fn accept_socket(stream: TcpStream) -> Option<ServerSocket> {
    stream.set_nodelay(true).ok()?;
    let (mut target, mut bearer_token) = (String::new(), String::new());
    #[allow(
        clippy::result_large_err,
        reason = "the library defines the error type"
    )]
    let read_handshake = |request: &Request, response: Response| {
        target = request.uri().to_string();
        let authorization = request.headers().get("authorization");
        let authorization = authorization.and_then(|value| value.to_str().ok());
        bearer_token = authorization.unwrap_or_default().replace("Bearer ", "");
        Ok(response)
    };
    let socket = accept_hdr(stream, read_handshake).ok()?;
    (socket.get_ref().set_read_timeout(Some(PUSH_POLL_INTERVAL))).ok()?;
    let (push_sender, push_receiver) = channel();
    Some(ServerSocket {
        target,
        bearer_token,
        push_sender,
        push_receiver,
        socket,
    })
}
