"""Measures runs against the lab behind a gateway with a rate limit or a quota."""

import base64
import contextlib
import http.client
import json
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from runner import BINARY, BenchmarkRunner, Measurement, Rows, read_template

EXAMPLE = read_template("lab-demo")
# A list and a read by id, as in the README.
MEMORY_API = re.sub(r"(?s)      search:.*?(?=      list:)|\n  chat:.*", "", EXAMPLE)
REQUESTS_PER_MINUTE = 60
QUOTA = 100


class Gateway:
    """Forwards every request to the lab. A subclass returns a `Retry-After` to throttle one."""

    def __init__(self) -> None:
        self.request_count = 0
        self.throttled_count = 0

    def check_request(self, caller: str) -> int | None:
        return None

    def check_response(self, status: int) -> int | None:
        return None


class RateLimit(Gateway):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[tuple[str, float]] = Counter()

    def check_request(self, caller: str) -> int | None:
        minute, second = divmod(time.time(), 60)
        self.counts[caller, minute] += 1
        return math.ceil(60 - second) if self.counts[caller, minute] > REQUESTS_PER_MINUTE else None


class Quota(Gateway):
    def check_request(self, caller: str) -> int | None:
        return 60 if self.request_count > QUOTA else None


class AttackThrottle(Gateway):
    def check_response(self, status: int) -> int | None:
        return 1 if status in (401, 403) else None


def identify_caller(authorization: str) -> str:
    with contextlib.suppress(IndexError, KeyError, ValueError):
        claims = json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))
        return f"{claims['tenant']}/{claims['sub']}"
    return ""


@contextlib.contextmanager
def serve_gateway(gateway: Gateway, lab_url: str) -> Iterator[str]:
    """Serves `gateway` on loopback, and yields its URL."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward_request(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                gateway.request_count += 1
                delay = gateway.check_request(
                    identify_caller(self.headers.get("Authorization", ""))
                )
            if delay is None:
                lab = http.client.HTTPConnection(lab_url.removeprefix("http://"))
                with contextlib.closing(lab):
                    lab.request(self.command, self.path, body, dict(self.headers))
                    response = lab.getresponse()
                    status, payload = response.status, response.read()
                    headers = {"Content-Type": response.getheader("Content-Type", "")}
                delay = gateway.check_response(status)
            if delay is not None:
                status, payload, headers = 429, b"", {"Retry-After": str(delay)}
                with lock:
                    gateway.throttled_count += 1
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(payload))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload)

        do_GET = do_POST = do_DELETE = forward_request

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request: Any, client_address: Any) -> None:
            """Ignores the connections that the `hang-up` race closes."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def measure_limits(runner: BenchmarkRunner) -> Rows:
    """The runs mostly wait, so they run together."""

    def measure_row(
        label: str, create_gateway: Callable[[], Gateway], exit_code: int, cause: str
    ) -> tuple[str, str]:
        own_runner, gateway = runner.create_child(create_gateway.__name__), create_gateway()
        with contextlib.closing(own_runner):
            env = own_runner.start_lab()
            with serve_gateway(gateway, env["AGENT_URL"]) as url:
                scenario = own_runner.write_scenario(MEMORY_API, (2, 2), "100ms")
                measurement = own_runner.measure_run(
                    scenario, {**env, "AGENT_URL": url}, exit_code=exit_code
                )
        if cause not in own_runner.read_output():
            raise RuntimeError(f"the output does not name `{cause}`:\n{own_runner.read_output()}")
        share = gateway.throttled_count / gateway.request_count
        return label, (
            f"exit {exit_code} in {measurement.wall_seconds:.0f} s, "
            f"{share:.1%} of {gateway.request_count:,} requests throttled"
        )

    rows = [
        (f"{REQUESTS_PER_MINUTE} requests a minute for each user", RateLimit, 0, "ISOLATED"),
        ("A quota that is used up, with `Retry-After: 60`", Quota, 3, "quota is used up"),
        ("Every denial is a 429", AttackThrottle, 3, "throttles attacks"),
    ]
    with ThreadPoolExecutor() as executor:
        yield from executor.map(lambda row: measure_row(*row), rows)


def measure_estimate(runner: BenchmarkRunner) -> Rows:
    def measure_both(text: str, latency_ms: int) -> tuple[float, Measurement]:
        env = runner.start_lab("--latency", latency_ms)
        scenario = runner.write_scenario(text, (2, 2), None)
        runner.measure_command([BINARY, "plan", scenario, "--latency", f"{latency_ms}ms"], env)
        planned_seconds = re.findall(r"About (\d+) s", runner.read_output())[0]
        return float(planned_seconds), runner.measure_run(scenario, env)

    for name, text, latency_ms in (
        ("the example", EXAMPLE, 20),
        ("the memory API", MEMORY_API, 150),
    ):
        planned_seconds, measurement = measure_both(text, latency_ms)
        seconds = measurement.wall_seconds
        yield (
            f"`plan` against the run at {latency_ms} ms latency: {name}",
            f"{planned_seconds:.0f} s against {seconds:.1f} s: {seconds / planned_seconds:.2f} x",
        )
