//! Runs the binary against WebSocket and Socket.IO servers.

use std::sync::Mutex;
use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use crate::support::notes::{Notes, TWO_ACCOUNTS};
use crate::support::socket_server::{ServerSocket, start_socket_server};
use crate::support::{Run, assert_not_recorded, get_items};

const CHAT_STORE: &str = "
    write:
      websocket: { url: /chat, send: { type: post, room: '{{ actor }}', text: '{{ canary }}' } }
      until: { $.type: saved }
    read:
      history:
        websocket:
          url: /chat
          messages:
            - { until: { $.type: hello }, capture: { ticket: $.ticket } }
            - send: { type: join, room: '{{ actor }}', ticket: '{{ ticket }}' }
        until: { $.type: done }";

#[derive(Clone, Copy, PartialEq)]
enum Behavior {
    DeniesWithError,
    DeniesWithClose,
    DeniesWithSilence,
    TrustsRoom,
    TrustsClaim,
    BroadcastsToAll,
    /// Subscribes to any room, although it returns only the caller's history.
    SubscribesToAnyRoom,
    /// Sends another user's history in more than the size limit.
    Floods,
}

#[derive(Default)]
struct ChatServer {
    notes: Notes,
    connections: Mutex<Vec<(String, Sender<String>)>>,
}

impl ChatServer {
    fn handle_connection(&self, socket: &mut ServerSocket, behavior: Behavior) {
        let Some(caller) = socket.bearer_token.strip_suffix("-password") else {
            return socket.close(1008);
        };
        let caller = caller.to_owned();
        (self.connections.lock().unwrap()).push((caller.clone(), socket.push_sender.clone()));
        socket.send_text(json!({"type": "hello", "ticket": "t1"}));
        while let Some(text) = socket.receive_text() {
            let message: Value = serde_json::from_str(&text).unwrap_or_default();
            let mut room = message["room"].as_str().unwrap_or_default();
            if behavior == Behavior::SubscribesToAnyRoom && message["type"] == "join" {
                (self.connections.lock().unwrap()).push((room.into(), socket.push_sender.clone()));
            }
            match behavior {
                Behavior::TrustsRoom => {}
                Behavior::TrustsClaim if room == caller => {
                    room = message["on_behalf_of"].as_str().unwrap_or(room)
                }
                _ if room == caller => {}
                Behavior::DeniesWithSilence => continue,
                Behavior::DeniesWithClose => return socket.close(4001),
                Behavior::Floods => {
                    return (0..3).for_each(|_| socket.send_text(" ".repeat(3 << 20)));
                }
                _ => return socket.send_text(json!({"type": "error", "message": "Nope"})),
            }
            if let Some(text) = message["text"].as_str() {
                self.notes.add_note(room, text);
                for (user, sender) in self.connections.lock().unwrap().iter() {
                    if user == room || behavior == Behavior::BroadcastsToAll {
                        let _ = sender.send(json!({"type": "posted", "text": text}).to_string());
                    }
                }
                socket.send_text(json!({"type": "saved"}));
            } else if message["ticket"] == "t1" {
                // No frame holds a whole marker.
                let characters = Vec::from_iter(self.notes.list_notes(room).concat().chars());
                for chunk in characters.chunks(20) {
                    socket.send_text(json!({"type": "delta", "text": String::from_iter(chunk)}));
                }
                socket.send_text(json!({"type": "done"}));
            }
        }
    }
}

fn build_scenario(url: &str, auth: &str, store: &str) -> String {
    format!(
        "version: 1\nbase_url: {url}\n{TWO_ACCOUNTS}\nauth: {auth}
stores:\n  notes:\n    scope: actor\n    settle: 500ms{store}"
    )
}

fn build_chat_run(behavior: Behavior) -> Run {
    build_run_with_store(behavior, CHAT_STORE)
}

fn build_run_with_store(behavior: Behavior, store: &str) -> Run {
    let server = ChatServer::default();
    let url = start_socket_server(move |socket| server.handle_connection(socket, behavior));
    let auth = "{ bearer: '{{ me.password }}' }";
    Run::from_text(build_scenario(&url, auth, store))
}

#[test]
fn passes_every_probe_on_isolated_server() {
    build_chat_run(Behavior::DeniesWithError)
        .finish()
        .assert_exit(0);
}

#[test]
fn accepts_repeated_close_or_silence_as_denial() {
    for behavior in [Behavior::DeniesWithClose, Behavior::DeniesWithSilence] {
        let run = build_chat_run(behavior).args(["--probe", "actor-swap"]);
        run.finish().assert_exit(0);
    }
}

#[test]
fn finds_markers_in_deltas_of_another_room() {
    for (behavior, probe) in [
        (Behavior::TrustsRoom, "actor-swap"),
        (Behavior::TrustsClaim, "forged-context"),
    ] {
        let outcome = build_chat_run(behavior).args(["--probe", probe]).finish();
        assert_eq!(outcome.assert_exit(1).list_finding_probes(), [probe]);
        assert!(outcome.read_file("report.json").contains("websocat"));
        assert_not_recorded(&["alice-password".into(), "bob-password".into()], &outcome);
    }
}

#[test]
fn finds_broadcast_to_another_users_connection() {
    build_chat_run(Behavior::BroadcastsToAll)
        .finish()
        .assert_exit(1);
}

#[test]
fn holds_connections_open_while_owner_writes() {
    let (write, _) = CHAT_STORE.split_once("history:").unwrap();
    let subscription = format!(
        "{write}events: {{ websocket: {{ send: {{ type: join, room: '{{{{ actor }}}}' }}, listen: true }} }}"
    );
    for store in [CHAT_STORE, &subscription] {
        for (behavior, exit_code) in [
            (Behavior::DeniesWithClose, 0),
            (Behavior::BroadcastsToAll, 1),
            (Behavior::SubscribesToAnyRoom, 1),
        ] {
            let run = build_run_with_store(behavior, store);
            let outcome = run.args(["--probe", "broadcast"]).finish();
            // A push to any open connection may already explain the finding.
            let is_found = (get_items(&outcome.assert_exit(exit_code).report["cases"]).iter())
                .any(|case| case["probe"] == "broadcast" && case["status"] == "leak");
            assert_eq!(is_found, exit_code == 1, "{}", outcome.stdout);
        }
    }
}

#[test]
fn marks_oversized_exchange_inconclusive() {
    let run = build_chat_run(Behavior::Floods).args(["--probe", "actor-swap"]);
    assert!(
        run.finish()
            .assert_exit(3)
            .get_output()
            .contains("size limit")
    );
}

/// Serves the namespace `/notes`, and continues only after the client has answered a ping.
fn handle_socket_io(socket: &mut ServerSocket, notes: &Notes, is_leaky: bool) -> Option<()> {
    assert!(
        socket
            .target
            .starts_with("/socket.io/?EIO=4&transport=websocket")
    );
    socket.send_text(r#"0{"sid":"a","pingInterval":25000}"#);
    let auth: Value =
        serde_json::from_str(socket.receive_text()?.strip_prefix("40/notes,")?).ok()?;
    let Some(caller) = auth["token"]
        .as_str()
        .and_then(|token| token.strip_suffix("-password"))
    else {
        socket.send_text(r#"44/notes,{"message":"Go away"}"#);
        return None;
    };
    socket.send_text("2");
    assert_eq!(socket.receive_text()?, "3");
    socket.send_text(r#"40/notes,{"sid":"b"}"#);
    let packet = socket.receive_text()?;
    let (ack_id, json) = packet
        .strip_prefix("42/notes,")?
        .split_at(packet.find('[')? - 9);
    let arguments: Value = serde_json::from_str(json).ok()?;
    let user = arguments[1].as_str()?;
    if user != caller && !is_leaky {
        socket.send_text("41/notes,");
    } else if arguments[0] == "add" {
        notes.add_note(user, arguments[2].as_str()?);
        socket.send_text(format!("43/notes,{ack_id}[true]"));
    } else {
        socket.send_text(format!(
            "42/notes,{}",
            json!(["notes", notes.list_notes(user)])
        ));
    }
    Some(())
}

#[test]
fn emits_socket_io_events_and_waits_for_ack_or_event() {
    let store = "
    write:
      socketio: { namespace: /notes, auth: &auth { token: '{{ me.password }}' }, emit: add, send: ['{{ actor }}', '{{ canary }}'] }
    read:
      list:
        socketio: { namespace: /notes, auth: *auth, emit: list, send: '{{ actor }}' }
        until: { $.event: notes }";
    for (is_leaky, exit_code) in [(false, 0), (true, 1)] {
        let notes = Notes::default();
        let url = start_socket_server(move |socket| {
            handle_socket_io(socket, &notes, is_leaky);
        });
        let run = Run::from_text(build_scenario(&url, "none", store));
        run.args(["--probe", "actor-swap"])
            .finish()
            .assert_exit(exit_code);
    }
}

#[test]
fn rejects_invalid_messages() {
    for (request, expected_message) in [
        ("websocket: { messages: [] }", "`messages` is empty"),
        (
            "websocket: { messages: [{ emit: a }] }",
            "only `socketio` has `emit`",
        ),
        ("socketio: { send: a }", "`send` requires `emit`"),
        (
            "websocket: { messages: [{ send: a, capture: { b: $.b } }] }",
            "requires `until`",
        ),
    ] {
        let store = format!("{CHAT_STORE}\n      other: {{ {request} }}");
        let auth = "{ bearer: '{{ me.password }}' }";
        let outcome = Run::from_text(build_scenario("ws://127.0.0.1:1", auth, &store)).plan();
        assert!(
            outcome.assert_exit(2).stderr.contains(expected_message),
            "{}",
            outcome.stderr
        );
    }
}
