"""Measures the same run over HTTP/1.1, HTTP/2, WebSocket and Socket.IO, and prints it as Markdown."""

import shutil
import tempfile
from pathlib import Path

from runner import ROOT, UNLIMITED_RATE, BenchmarkRunner

# `runner` adds the harness to the module search path.
from harness import NodeEnv, find_free_port  # isort: skip

SCENARIO = """
version: 1
base_url: "{{ env.AGENT_URL }}"
principals: { generate: { tenants: 10, actors: 10, ids: uuid } }
auth: { bearer: "{{ me.tenant }}/{{ me.actor }}" }
stores:
  notes:
    scope: actor
    settle: 50ms
    write: @WRITE@
    read:
      list: @READ@
"""
HTTP_REQUEST = "{ http: POST /notes, json: @MESSAGE@ }"
REQUESTS = {
    "HTTP/1.1": HTTP_REQUEST,
    "HTTP/2": HTTP_REQUEST,
    "WebSocket": "{ websocket: { url: /notes, send: @MESSAGE@ }, until: { $.done: true } }",
    "Socket.IO": "{ socketio: { emit: notes, send: @MESSAGE@ } }",
}


def build_scenario(request: str) -> str:
    write = request.replace("@MESSAGE@", '{ user: "{{ actor }}", note: "{{ canary }}" }')
    read = request.replace("@MESSAGE@", '{ user: "{{ actor }}" }')
    return SCENARIO.replace("@WRITE@", write).replace("@READ@", read)


def print_measurements(runner: BenchmarkRunner) -> None:
    (runner.directory / "node_modules").symlink_to(NodeEnv.SOCKET_IO.install())
    server = shutil.copy(ROOT / "benches/transport-server.mjs", runner.directory)
    port, http2_port = find_free_port(), find_free_port()
    env = {"PORT": port, "HTTP2_PORT": http2_port}
    url = runner.start_server([shutil.which("node") or "node", server], port, env)
    print("| Transport | Requests | Wall time | CPU a request | Peak memory |")
    print("|---|---|---|---|---|")
    for name, request in REQUESTS.items():
        scenario = runner.directory / "scenario.yaml"
        scenario.write_text(build_scenario(request))
        base_url = f"http://127.0.0.1:{http2_port}" if name == "HTTP/2" else url
        run = runner.measure_run(scenario, {"AGENT_URL": base_url}, *UNLIMITED_RATE)
        cost = f"{run.cpu_micros_per_request:.0f} µs | {run.peak_megabytes:.0f} MB"
        print(f"| {name} | {run.requests} | {run.wall_seconds:.1f} s | {cost} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        runner = BenchmarkRunner(Path(directory))
        try:
            print_measurements(runner)
        finally:
            runner.close()


if __name__ == "__main__":
    main()
