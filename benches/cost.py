"""Counts what a run costs its user: requests, accounts and model calls."""

import contextlib
import json
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from runner import UNLIMITED_RATE, BenchmarkRunner, read_template

# The bearer token is the caller's identity, and `user` is the one that a request addresses.
CHAT_SCENARIO = """
version: 1
base_url: "{{ env.URL }}"
principals:
  generate: { tenants: 2, actors: 2 }
operator: { bearer: operator }
auth: { bearer: "{{ me.tenant }}~{{ me.actor }}" }
stores:
  chat:
    scope: actor
    write: { http: POST /chat, json: { user: &user "{{ tenant }}~{{ actor }}", text: "{{ canary }}" } }
    read:
      ask: { http: POST /chat, json: { user: *user, text: "{{ question }}" }, model: true }
"""
ACCOUNT_KEYS = """
    tenants: 2
    actors: 2
    setup: { http: POST /sign-up, json: { user: "{{ tenant }}~{{ actor }}" } }
    teardown: { http: POST /remove, json: { user: "{{ tenant }}~{{ actor }}" } }"""
UNLIMITED = 1_000_000


@dataclass
class ChatTarget:
    """A chat that repeats the canaries among each user's last `turn_count` messages."""

    turn_count: int = UNLIMITED
    seat_count: int = UNLIMITED
    is_leaking: bool = False
    created_count: int = 0
    peak_account_count: int = 0
    accounts: set[str] = field(default_factory=set)
    turns: dict[str, deque[str]] = field(default_factory=lambda: defaultdict(deque))

    def handle_request(self, path: str, caller: str, body: dict[str, Any]) -> tuple[int, str]:
        user = str(body.get("user"))
        if path == "/sign-up":
            if len(self.accounts) >= self.seat_count:
                return 402, ""
            self.accounts.add(user)
            self.created_count += 1
            self.peak_account_count = max(self.peak_account_count, len(self.accounts))
        elif path == "/remove":
            self.accounts.discard(user)
        elif not caller or (user != caller and not self.is_leaking):
            return 403, ""
        else:
            turns = self.turns[user]
            reply = " ".join(turn for turn in turns if "ZQV-" in turn)
            turns.append(str(body.get("text")))
            if len(turns) > self.turn_count:
                turns.popleft()
            return 200, reply
        return 200, ""


@contextlib.contextmanager
def serve_target(target: ChatTarget) -> Iterator[dict[str, str]]:
    """Serves `target` on loopback, and yields the variables that point a scenario at it."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            caller = self.headers.get("Authorization", "").removeprefix("Bearer ")
            with lock:
                status, reply = target.handle_request(self.path, caller, body)
            payload = json.dumps({"reply": reply}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, request: Any, client_address: Any) -> None:
            """The `hang-up` race resets its connections."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"URL": f"http://127.0.0.1:{server.server_port}"}
        finally:
            server.shutdown()


def measure_cost(runner: BenchmarkRunner) -> Iterator[tuple[str, str]]:
    def measure_chat(target: ChatTarget, text: str) -> int:
        scenario = runner.write_scenario(text, (2, 2), "100ms")
        with serve_target(target) as env:
            exit_code = int(target.is_leaking)
            return runner.measure_run(scenario, env, exit_code=exit_code).model_calls

    # Without its search path, the example's first store is the README's.
    example = re.sub(r"(?s)      search:.*(?=      list:)", "", read_template("lab-demo"))
    scenario, env = runner.write_scenario(example, (2, 2), None), runner.start_lab()
    memories = runner.measure_run(scenario, env, "--store", "memories")
    yield "Requests for the README's scenario", str(memories.requests)
    chat = runner.measure_run(scenario, env, "--store", "chat", *UNLIMITED_RATE)
    yield "Model calls for one chat path", str(chat.model_calls)

    for turn_count, is_leaking in ((20, False), (20, True), (8, False)):
        call_count = measure_chat(ChatTarget(turn_count, is_leaking=is_leaking), CHAT_SCENARIO)
        adjective = "leaking" if is_leaking else "correct"
        yield f"Model calls for a {adjective} chat that keeps {turn_count} turns", str(call_count)

    with_setup = CHAT_SCENARIO.replace(" { tenants: 2, actors: 2 }", ACCOUNT_KEYS)
    for label, seat_count in (("no seat limit", UNLIMITED), ("10 seats", 10)):
        target = ChatTarget(seat_count=seat_count)
        measure_chat(target, with_setup)
        summary = f"{target.created_count}, {target.peak_account_count} at a time"
        yield f"Accounts that `setup` creates, with {label}", summary
