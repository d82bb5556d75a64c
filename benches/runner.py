"""Starts the servers that the benchmarks need, and times a command against them."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

os.environ.setdefault("SCOPELEAK", str(Path(__file__).parents[1] / "target/release/scopeleak"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/interop"))

from harness import BINARY, ROOT, PythonEnv, Workspace, find_free_port, get_template_path
from harness.aws import LAB_KEY, build_aws_env
from harness.workspace import Argv, Env

INTEROP = ROOT / "tests/interop"
TLS_FIXTURES = ROOT / "tests/it/fixtures/tls"
UNLIMITED_RATE = ("--rate", 1_000_000)

# A label and a result for each row of the table.
Rows = Iterator[tuple[str, str]]

# A store of plain files, so that a request costs only the start of a process.
FILE_STORE_SCENARIO = """
version: 1
name: files
principals:
  generate: { tenants: 2, actors: 2, ids: uuid }
stores:
  notes:
    scope: actor
    settle: 100ms
    write:
      command: [sh, -c, 'printf %s "$2" >"$1"', sh, &file "{{ me.tenant }}{{ me.actor }}{{ key }}", "{{ canary }}"]
    read:
      get:
        command: [sh, -c, 'cat -- "$1" || exit 77', sh, *file]
    delete:
      command: [rm, -f, --, *file]
"""


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    requests: int = 0
    model_calls: int = 0

    @property
    def cpu_micros_per_request(self) -> float:
        return self.cpu_seconds / self.requests * 1e6


class BenchmarkRunner(Workspace):
    """A workspace that also measures commands. Each run overwrites `output_directory`."""

    @property
    def output_directory(self) -> Path:
        return self.directory / "reports/latest"

    def create_child(self, name: str) -> Self:
        """Returns a runner in a subdirectory, for a run that overlaps with others."""
        (self.directory / name).mkdir()
        return type(self)(self.directory / name)

    def read_output(self) -> str:
        """Returns what the last measured command printed."""
        return (self.directory / "output.log").read_text()

    def measure_command(
        self, argv: Argv, env: Env | None = None, exit_code: int = 0
    ) -> Measurement:
        """Runs a program to completion, and raises unless it exits with `exit_code`."""
        program = shutil.which(str(argv[0])) or str(argv[0])
        log = self.directory / "output.log"
        with log.open("wb") as output_file:
            start_time = time.perf_counter()
            child = subprocess.Popen(
                [program, *map(str, argv[1:])],
                cwd=self.directory,
                env=self._build_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall_seconds = time.perf_counter() - start_time
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != exit_code:
            raise RuntimeError(f"{argv} exited with {child.returncode}:\n{log.read_text()[:3000]}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measurement(wall_seconds, usage.ru_utime + usage.ru_stime, peak / 1e6)

    def measure_run(
        self, scenario: Path, env: Env, *options: object, exit_code: int = 0
    ) -> Measurement:
        argv = [BINARY, "run", scenario, "--out", self.output_directory, "--no-publish", *options]
        measurement = self.measure_command(argv, env, exit_code)
        counts = self._read_counts()
        return replace(measurement, requests=counts["requests"], model_calls=counts["model_calls"])

    def kill_run_during_settle(self, scenario: Path, env: Env) -> None:
        """Kills a run while it waits for a long `settle`, with all its canaries written."""
        arguments = (BINARY, "run", scenario, "--out", self.output_directory, *UNLIMITED_RATE)
        argv = [str(argument) for argument in arguments]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                argv, env=self._build_environment(env), capture_output=True, timeout=5, check=False
            )

    def _read_counts(self) -> Any:
        """Reads only the report's start, because a child inherits this process's peak memory."""
        with (self.output_directory / "report.json").open() as report:
            head = report.read(4096)
        return json.JSONDecoder().raw_decode(head, head.index("{", head.index('"counts"')))[0]

    def write_scenario(self, text: str, principals: tuple[int, int], settle: str | None) -> Path:
        """Writes `text` with the given tenant and actor counts, and `settle` unless it is None."""
        for key, count in zip(("tenants", "actors"), principals, strict=True):
            text = re.sub(rf"\b{key}: \d+", f"{key}: {count}", text)
        text = re.sub(r"(?m)^ +settle: .*\n", "", text)
        if settle:
            text = re.sub(r"(?m)^(    )scope: .*\n", rf"\g<0>\1settle: {settle}\n", text)
        path = self.directory / "scenario.yaml"
        path.write_text(text)
        return path

    def start_lagging_lab(self, seconds: int, *options: object) -> dict[str, str]:
        """Starts a lab in which every change, in mock AWS too, is visible only after `seconds`."""
        lag_options = ("--lag", seconds * 1000, "--fault", "aws-late-records")
        return self.start_lab(
            *lag_options, *options, env={"SCOPELEAK_LAB_LAG_MS": str(seconds * 1000)}
        )

    def start_lab(self, *options: object, env: Env | None = None) -> dict[str, str]:
        """Starts a lab, and returns the variables that point a scenario at it."""
        port = find_free_port()
        url = self.start_server([BINARY, "lab", "--port", port, *options], port, env)
        return {"AGENT_URL": url, "TEST_SIGNING_KEY": LAB_KEY, **build_aws_env(url)}

    def start_tls_proxy(self, upstream_url: str) -> str:
        """Starts nginx with a certificate from the test CA, and returns its URL."""
        port, config = find_free_port(), (ROOT / "benches/tls-proxy.conf").read_text()
        for name, value in {
            "@PORT@": port,
            "@UPSTREAM@": upstream_url.removeprefix("http://"),
            "@CERTIFICATE@": TLS_FIXTURES / "server.pem",
        }.items():
            config = config.replace(name, str(value))
        (self.directory / "nginx.conf").write_text(config)
        nginx = shutil.which("nginx") or "/usr/sbin/nginx"
        self.start_server([nginx, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"], port)
        return f"https://127.0.0.1:{port}"

    def start_mcp_server(self) -> Env:
        env = {"FAULT": "none", "NOTES_DB": "notes.db"}
        url = self.start_asgi_server(PythonEnv.MCP.install(), INTEROP / "mcp/server.py", env)
        return {"MCP_URL": f"{url}/mcp"}

    def start_a2a_server(self) -> Env:
        bin_directory = PythonEnv.A2A.install()
        return {
            "A2A_URL": self.start_asgi_server(bin_directory, INTEROP / "a2a/app.py", {"FAULT": ""})
        }

    def start_postgres(self) -> Env:
        def find_program(name: str) -> Path | str:
            return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name)

        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        data, port = self.directory / "postgres", find_free_port()
        data.mkdir()
        if user:
            self.directory.chmod(0o755)
            shutil.chown(data, user)
        initdb_argv = [
            find_program("initdb"),
            "--no-sync",
            "-E",
            "UTF8",
            "-A",
            "trust",
            "-U",
            "admin",
            data,
        ]
        subprocess.run(initdb_argv, user=user, cwd="/", env={}, check=True, capture_output=True)
        options: Argv = ["-D", data, "-F", "-h", "127.0.0.1", "-k", "", "-p", port]
        self.start_server([find_program("postgres"), *options], port, user=user)
        admin, app = (f"postgresql://{role}@127.0.0.1:{port}/postgres" for role in ("admin", "app"))
        while self.run_command([find_program("pg_isready"), "-d", admin]).returncode == 1:
            time.sleep(0.1)
        self.measure_command(
            [find_program("psql"), "-Xq", admin, "-f", INTEROP / "postgres/schema.sql"]
        )
        return {"DATABASE_URL": app}


def read_template(name: str) -> str:
    return get_template_path(name).read_text()
