"""Measures receiver sinks, split markers and `prompt-cache`: side_channels.py [RUN_COUNT]"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from runner import INTEROP, UNLIMITED_RATE, BenchmarkRunner, Measurement

# `runner` adds the harness to the module path.
# isort: split
from harness import CondaEnv, PythonEnv, find_free_port
from harness.workspace import Env

LOG_MEGABYTES = 100
LOG_SCENARIO = """
version: 1
principals: { generate: { tenants: 2, actors: 1, ids: uuid } }
stores:
  notes:
    scope: actor
    settle: 10ms
    write:
      command: [sh, -c, 'printf %s "$2" >"$1"; echo "$3" >>app.log', sh, "{{ me.tenant }}", "{{ canary }}", "{{ request_id }}"]
    read:
      get: { command: [cat, "{{ me.tenant }}"] }
sinks:
  log: { files: app.log, settle: 10ms }
"""


def print_row(name: str, measurements: list[Measurement]) -> None:
    wall, cpu, requests = (
        statistics.median(getattr(measurement, field) for measurement in measurements)
        for field in ("wall_seconds", "cpu_seconds", "requests")
    )
    print(f"| {name} | {wall:.2f} s | {cpu:.2f} s | {requests:.0f} |", flush=True)


def start_llama_server(runner: BenchmarkRunner, model: Path) -> int:
    port = find_free_port()
    argv = [CondaEnv.LLAMA_CPP.install() / "llama-server", "--model", model, "--threads", 1]
    options = ["--chat-template", "chatml", "--offline", "--host", "127.0.0.1", "--port", port]
    runner.start_server([*argv, *options], port)
    return port


def run_benchmarks(runner: BenchmarkRunner, run_count: int) -> None:
    def measure(name: str, scenario: Path, env: Env, *options: object, exit_code: int = 0) -> None:
        arguments = (*UNLIMITED_RATE, *options)
        runs = range(run_count)
        print_row(
            name, [runner.measure_run(scenario, env, *arguments, exit_code=exit_code) for _ in runs]
        )

    suite, model = INTEROP / "llama-cpp", runner.directory / "model.gguf"
    runner.measure_command([PythonEnv.GGUF.install() / "python", suite / "write_model.py", model])
    ports = [start_llama_server(runner, model) for _ in range(2)]
    for store in ("counts", "timing"):
        for label, port, exit_code in (("separate", ports[1], 0), ("shared", ports[0], 1)):
            name = f"`prompt-cache` on llama.cpp, by {store}, {label}"
            env: Env = {"ACME_PORT": ports[0], "GLOBEX_PORT": port}
            measure(name, suite / "scenario.yaml", env, "--store", store, exit_code=exit_code)

    suite, env = INTEROP / "opentelemetry", {"OTEL_SDK_DISABLED": "false"}
    url = runner.start_asgi_server(PythonEnv.OPENTELEMETRY.install(), suite / "app.py", env)
    measure("OTLP receiver", suite / "scenario.yaml", {"AGENT_URL": url}, "--probe", "sink-scan")

    with (runner.directory / "app.log").open("wb") as log:
        generator = Path(__file__).with_name("scan_logs.py")
        subprocess.run([sys.executable, generator, str(LOG_MEGABYTES)], stdout=log, check=True)
    scenario = runner.directory / "log.yaml"
    scenario.write_text(LOG_SCENARIO)
    measure(f"{LOG_MEGABYTES} MB log sink", scenario, {}, "--probe", "sink-scan")


def main() -> None:
    print("| Benchmark | Wall time | CPU time | Requests |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        runner = BenchmarkRunner(Path(directory))
        try:
            run_benchmarks(runner, int(sys.argv[1]) if len(sys.argv) > 1 else 3)
        finally:
            runner.close()


if __name__ == "__main__":
    main()
