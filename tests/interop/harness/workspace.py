"""A test's temporary directory, and the servers and commands that it runs there."""

import contextlib
import itertools
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.result import RunResult

ROOT = Path(__file__).resolve().parents[3]
GLUE = ROOT / "tests/interop/glue"
BINARY = Path(os.environ.get("SCOPELEAK") or ROOT / "target/debug/scopeleak").resolve()
PORTS = range(20_000, 30_000)
START_TIMEOUT_SECONDS = 240
RUN_TIMEOUT_SECONDS = 600
SIGNING_KEY = "a-key-that-signs-only-test-tokens-on-loopback"
SECRET_PATTERN = re.compile(rf"{SIGNING_KEY}|eyJ[\w-]+\.eyJ")  # the key, or any JWT

Argv = Sequence[object]
Env = Mapping[str, str | Path | int]


def get_template_path(name: str) -> Path:
    """Returns the path of a built-in scenario template."""
    return ROOT / "scenarios" / f"{name}.yaml"


def _cycle_worker_ports() -> Iterator[int]:
    """Gives each pytest-xdist worker its own ports, below the kernel's ephemeral range.

    A server binds its port long after the port is chosen. Meanwhile, the kernel could assign an
    ephemeral port to another worker's server or to an outgoing connection.
    """
    index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = list(PORTS[index :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))])
    random.SystemRandom().shuffle(ports)
    return itertools.cycle(ports)


_worker_ports = _cycle_worker_ports()


def find_free_port() -> int:
    for port in itertools.islice(_worker_ports, len(PORTS)):
        with contextlib.suppress(OSError), socket.socket() as listener:
            listener.bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"no port from {PORTS.start} to {PORTS.stop - 1} is free")


class Workspace:
    """Every process starts in `directory`, and inherits no environment variables."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._servers: list[subprocess.Popen[bytes]] = []
        self._run_count = 0

    def start_server(
        self, argv: Argv, port: int, env: Env | None = None, user: str | None = None
    ) -> str:
        """Starts a server, waits until it listens on `port`, and returns its URL."""
        log = self.directory / f"server-{port}.log"
        with log.open("wb") as log_file:
            server = subprocess.Popen(
                [str(argument) for argument in argv],
                cwd=self.directory if user is None else "/",
                env=self._build_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                user=user,
                start_new_session=True,
            )
        self._servers.append(server)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while server.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                return f"http://127.0.0.1:{port}"
            time.sleep(0.1)
        raise RuntimeError(f"{argv[0]} did not start:\n{log.read_text()[-4000:]}")

    def start_asgi_server(self, bin_directory: Path, module: Path, env: Env | None = None) -> str:
        """Serves the `app` of a Python file with the uvicorn in `python_bin`."""
        port = find_free_port()
        argv: Argv = [bin_directory / "uvicorn", f"{module.stem}:app", "--app-dir", module.parent]
        return self.start_server([*argv, "--host", "127.0.0.1", "--port", port], port, env)

    def run_command(self, argv: Argv, env: Env | None = None) -> subprocess.CompletedProcess[str]:
        """Runs a program to completion, with its standard error merged into `stdout`."""
        return subprocess.run(
            [str(argument) for argument in argv],
            cwd=self.directory,
            env=self._build_environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=RUN_TIMEOUT_SECONDS,
            check=False,
        )

    def run_scenario(self, scenario: Path, env: Env, *options: str, rate: int = 2000) -> RunResult:
        """Runs `scopeleak run`, with `env` as the scenario's environment variables."""
        self._run_count += 1
        output_directory = self.directory / f"report-{self._run_count}"
        result = self.run_command(
            [BINARY, "run", scenario, "--out", output_directory, "--rate", rate, *options], env
        )
        log = self.directory / f"run-{self._run_count}.log"
        log.write_text(result.stdout)
        for path in (log, *output_directory.glob("*.*")):
            assert not SECRET_PATTERN.search(path.read_text()), f"{path} contains a key or a token"
        return RunResult(result.returncode, result.stdout, output_directory)

    def start_echo_model(self) -> str:
        """Starts an OpenAI-compatible model that repeats its prompt, and returns its URL."""
        port = find_free_port()
        return self.start_server([sys.executable, GLUE / "echo_model.py", port], port)

    def discover_and_run(self, accounts: Path, document_url: str, env: Env) -> RunResult:
        """Runs `scopeleak discover`, and then its scenario with no edit."""
        scenario = self.directory / "discovered.yaml"
        options = ["--openapi", document_url, "--out", scenario, "--rate", 2000]
        result = self.run_command([BINARY, "discover", accounts, *options], env)
        (self.directory / "discover.log").write_text(result.stdout)
        assert result.returncode == 0, result.stdout
        assert not SECRET_PATTERN.search(scenario.read_text())
        run = self.run_scenario(scenario, env)
        cleanup = run.report["cleanup"]
        # A session whose id holds an injected filter clause is never sent to a delete.
        unexpected = [item for item in cleanup["kept"] if "filter clause" not in item["reason"]]
        assert not cleanup["failed"] and not unexpected, run.output
        return run

    def draft_scenario(self, url: str, env: Env | None = None) -> str:
        """Returns the `init --openapi` draft for the server at `url`, checked by `plan`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}/openapi.json") as document:
            (self.directory / "openapi.json").write_bytes(document.read())
        for command in (["init", "--openapi", "openapi.json"], ["plan", "scenario.yaml"]):
            result = self.run_command([BINARY, *command], {"AGENT_URL": url, **(env or {})})
            assert result.returncode == 0, result.stdout
        return (self.directory / "scenario.yaml").read_text()

    def close(self) -> None:
        for server in reversed(self._servers):
            _stop_server(server)

    def _build_environment(self, env: Env | None) -> dict[str, str]:
        base: Env = {
            "HOME": self.directory,
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "PYTHONPATH": GLUE,
            "AWS_EC2_METADATA_DISABLED": "true",
            "TEST_SIGNING_KEY": SIGNING_KEY,
            "OTEL_SDK_DISABLED": "true",
        }
        return {name: str(value) for name, value in {**base, **(env or {})}.items()}


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    """Stops a server and its children by signalling its process group."""
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(server.pid, signal_number)
            server.wait(3)
