//! One WebSocket: its frames, heartbeats and size limit.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::socket_io::{self, Packet};
use crate::history::TransportError;
use crate::transport::body_reader::MAX_BUFFERED_BYTES;
use crate::transport::json_stats::{JsonStats, MAX_JSON_VALUES};
use crate::transport::open_connection::{OpenConnection, ReceivedMessages};

/// The limit on what a connection buffers after its request has ended.
const MAX_PUSHED_BYTES: usize = 1 << 20;
/// The library's default of 128 KB is zeroed for every read.
const READ_BUFFER_BYTES: usize = 8 << 10;
/// How long the server may take to confirm a close.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);

/// What [`Connection::receive_frame`] has received.
pub(super) enum Received {
    /// An application message, which is now the last of the events.
    Event,
    /// Engine.IO's handshake.
    Open,
    Pong,
    /// A frame that needs no action.
    Other,
    /// The server has closed the connection, with this close code.
    Closed(u16),
}

pub(super) struct Connection {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    is_socket_io: bool,
    is_closed: bool,
    max_bytes: usize,
    value_count: usize,
    pub received: ReceivedMessages,
    /// The length of the longest list in any message.
    pub record_count: u32,
}

impl Connection {
    pub async fn new(socket: Upgraded, is_socket_io: bool) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_frame_size(Some(MAX_BUFFERED_BYTES))
            .max_message_size(Some(MAX_BUFFERED_BYTES));
        let socket = TokioIo::new(socket);
        Self {
            stream: WebSocketStream::from_raw_socket(socket, Role::Client, Some(config)).await,
            is_socket_io,
            is_closed: false,
            max_bytes: MAX_BUFFERED_BYTES,
            value_count: 0,
            received: ReceivedMessages::default(),
            record_count: 0,
        }
    }

    /// A failure is not reported: the next read returns the server's reason, or the same failure.
    pub async fn send_text(&mut self, text: String) {
        let _ = self.stream.send(Message::text(text)).await;
    }

    pub async fn send_ping(&mut self) {
        let _ = self.stream.send(Message::Ping(Default::default())).await;
    }

    /// Reads and records one frame. It loses no frame if it is cancelled.
    pub async fn receive_frame(&mut self) -> Result<Received, TransportError> {
        let result = match self.stream.next().await {
            Some(Ok(message)) => self.handle_message(message).await,
            Some(Err(Error::Capacity(_))) => Err(TransportError::TooLarge),
            Some(Err(Error::Utf8(_))) => Err(TransportError::Unreadable),
            Some(Err(_)) | None => Ok(Received::Closed(CloseCode::Abnormal.into())),
        };
        self.is_closed |= matches!(result, Ok(Received::Closed(_)) | Err(_));
        result
    }

    async fn handle_message(&mut self, message: Message) -> Result<Received, TransportError> {
        let close_code = match &message {
            Message::Close(frame) => Some(frame.as_ref().map_or(CloseCode::Status, |f| f.code)),
            _ => None,
        };
        let (is_text, is_binary) = (message.is_text(), message.is_binary());
        let is_pong = message.is_pong();
        let payload = message.into_data();
        self.received.bytes.extend_from_slice(&payload);
        self.received.bytes.push(b'\n');
        if self.received.bytes.len() > self.max_bytes {
            return Err(TransportError::TooLarge);
        }
        let event = match str::from_utf8(&payload) {
            Ok(text) if is_text && self.is_socket_io => match socket_io::parse_packet(text) {
                Packet::Event(event) => event,
                Packet::Open => return Ok(Received::Open),
                Packet::Disconnect => return Ok(Received::Closed(CloseCode::Normal.into())),
                Packet::Other => return Ok(Received::Other),
                Packet::Ping => {
                    self.send_text(socket_io::PONG.into()).await;
                    return Ok(Received::Other);
                }
            },
            Ok(text) if is_text || is_binary => {
                JsonStats::parse_bounded(&payload).unwrap_or_else(|| text.into())
            }
            Err(_) if is_binary => BASE64_STANDARD.encode(&payload).into(),
            _ if is_pong => return Ok(Received::Pong),
            _ => {
                return Ok(close_code.map_or(Received::Other, |code| Received::Closed(code.into())));
            }
        };
        self.add_event(event)
    }

    fn add_event(&mut self, event: Value) -> Result<Received, TransportError> {
        let stats = JsonStats::from_deserializer(&event).unwrap_or_default();
        self.value_count += stats.value_count;
        self.record_count = self.record_count.max(stats.record_count);
        self.received.events.push(event);
        match self.value_count > MAX_JSON_VALUES {
            true => Err(TransportError::TooLarge),
            false => Ok(Received::Event),
        }
    }

    /// Keeps reading in the background. Returns `None` if the connection has ended.
    pub fn into_open_connection(mut self) -> Option<OpenConnection> {
        (self.max_bytes, self.value_count) = (MAX_PUSHED_BYTES, 0);
        let is_open = !self.is_closed;
        let connection = OpenConnection::spawn(|stop_receiver| async move {
            tokio::select! {
                () = self.receive_until_closed() => {}
                _ = stop_receiver => {}
            }
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.close()).await;
            self.received
        });
        is_open.then_some(connection)
    }

    async fn receive_until_closed(&mut self) {
        while !self.is_closed {
            match self.receive_frame().await {
                Ok(Received::Closed(_)) => self.received.fault = Some(TransportError::Truncated),
                Ok(_) => {}
                Err(fault) => self.received.fault = Some(fault),
            }
        }
    }

    /// Also reads the messages that the server sent before it got the close frame.
    async fn close(&mut self) {
        let frame = CloseFrame {
            code: CloseCode::Normal,
            reason: Default::default(),
        };
        let _ = self.stream.close(Some(frame)).await;
        let fault = self.received.fault.take();
        self.receive_until_closed().await;
        self.received.fault = fault;
    }
}
