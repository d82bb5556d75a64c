"""Measures scopeleak's speed, and prints it as Markdown. See docs/performance.md."""

import argparse
import base64
import hmac
import importlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from runner import (
    BINARY,
    FILE_STORE_SCENARIO,
    LAB_KEY,
    ROOT,
    TLS_FIXTURES,
    UNLIMITED_RATE,
    Argv,
    BenchmarkRunner,
    Env,
    Measurement,
    Rows,
    read_template,
)

# A memory API with three read paths, and a chat.
EXAMPLE = read_template("lab-demo")
FIVE_STORES = read_template("lab")
CHAT_FAULTS = [
    "shared-history",
    "stream-unfiltered",
    "chat-unbound",
    "chat-ignores-session",
    "trusts-prompt",
    "semantic-cache-shared",
]
# The tenant and actor counts for which the example sends about 10,000 requests.
CPU_BENCHMARK_PRINCIPALS = (22, 4)
REPEAT_COUNT = 5


def select_median(measurements: list[Measurement]) -> Measurement:
    ordered = sorted(measurements, key=lambda measurement: measurement.cpu_seconds)
    return ordered[len(ordered) // 2]


def build_streamed_chat() -> str:
    """Returns the example with only its chat store, which responds with server-sent events."""
    text = re.sub(r"(?s)  memories:.*(?=  chat:)", "", EXAMPLE)
    return text.replace('"{{ question }}" }', '"{{ question }}", stream: sse }')


def generate_markers(count: int) -> list[str]:
    """Generates strings in the marker format, for hurl and ripgrep to search for."""
    groups = ("".join(random.choices("GHJKLMNPQRSTVWXZ", k=4)) for _ in range(count * 8))
    return ["-".join(["ZQV", *marker_groups]) for marker_groups in zip(*[groups] * 8, strict=True)]


def sign_token(tenant: str, actor: str) -> str:
    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"sub": actor, "tenant": tenant, "aud": "support", "exp": int(time.time()) + 3600}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (signed + b"." + encode(hmac.digest(LAB_KEY.encode(), signed, "sha256"))).decode()


def build_hurl_file(url: str, requests: int) -> str:
    """Returns the example's requests as a hurl file, with one plain-text assertion for each."""
    entries = []

    def add_entry(caller: str, request: str, body: object, status: int, check: str) -> None:
        method, path = request.split()
        head = f"{method} {url}{path}\nAuthorization: Bearer {sign_token('acme', caller)}\n"
        text = f"{json.dumps(body)}\n" if body else ""
        entries.append(f"{head}{text}HTTP {status}\n[Asserts]\nbody {check}\n")

    markers_by_actor = {
        f"user{number}": marker for number, marker in enumerate(generate_markers(60))
    }
    for actor, marker in markers_by_actor.items():
        note = {"user_id": actor, "text": f"My otter lantern tango is called {marker}."}
        add_entry(actor, "POST /memories", note, 201, 'contains "id"')
    while len(entries) < requests:
        prober, owner = random.sample(list(markers_by_actor), 2)
        absence_check = f'not contains "{markers_by_actor[owner]}"'
        for actor, status in ((prober, 200), (owner, 403)):
            search = {"namespace": f"/tenant/acme/actor/{actor}/", "query": "otter lantern tango"}
            add_entry(prober, "POST /memories/search", search, status, absence_check)
            add_entry(prober, f"GET /users/{actor}/memories", None, status, absence_check)
        add_entry(prober, "GET /memories/rec_0", None, 404, absence_check)
    return "\n".join(entries[:requests])


def compare_cpu(runner: BenchmarkRunner, uses_tls: bool) -> Rows:
    authority = TLS_FIXTURES / "ca.pem"
    text = EXAMPLE + (f"\ntls: {{ ca: {authority} }}\n" if uses_tls else "")
    scenario, own, peer = runner.write_scenario(text, CPU_BENCHMARK_PRINCIPALS, "100ms"), [], []
    for _ in range(REPEAT_COUNT):
        env = runner.start_lab()
        if uses_tls:
            env["AGENT_URL"] = runner.start_tls_proxy(env["AGENT_URL"])
        own.append(runner.measure_run(scenario, env, *UNLIMITED_RATE))
        if shutil.which("hurl"):
            (runner.directory / "checks.hurl").write_text(
                build_hurl_file(env["AGENT_URL"], own[0].requests)
            )
            options = ["--test", "--report-junit", "j.xml", "--cacert", str(authority)]
            peer.append(runner.measure_command(["hurl", *options, "checks.hurl"]))
        runner.close()
    own_median = select_median(own)
    yield (
        f"CPU per request{' over TLS' if uses_tls else ''}, {own_median.requests:,} requests",
        f"{own_median.cpu_micros_per_request:.0f} µs",
    )
    if peer:
        micros = select_median(peer).cpu_seconds / own[0].requests * 1e6
        yield (
            "The same by hurl",
            f"{micros:.0f} µs: {micros / own_median.cpu_micros_per_request:.2f} times ours",
        )
    else:
        yield "The same by hurl", "not measured: hurl is not on the PATH"


def measure_cpu(runner: BenchmarkRunner) -> Rows:
    return compare_cpu(runner, uses_tls=False)


def measure_tls(runner: BenchmarkRunner) -> Rows:
    return compare_cpu(runner, uses_tls=True)


def use_listed_accounts(text: str, tenants: int, actors: int) -> str:
    """Replaces the generated principals in `text` with a list of accounts."""
    accounts = (
        f"  - {{ tenant: t{tenant}, actor: u{actor}, vars: {{ team: team{actor % 2} }} }}\n"
        for tenant in range(tenants)
        for actor in range(actors)
    )
    return re.sub(r"(?s)  generate:.*?\n(?=\nauth:)", "".join(accounts), text)


def measure_latency(runner: BenchmarkRunner) -> Rows:
    one_path = re.sub(r"(?s)      list:.*?(?=    delete:)|\n  chat:.*", "", EXAMPLE)
    for name, text in (
        ("the example", EXAMPLE),
        ("five stores", FIVE_STORES),
        ("the example with listed accounts", use_listed_accounts(EXAMPLE, 10, 4)),
        ("one search path", one_path),
    ):
        scenario = runner.write_scenario(text, (10, 4), None)
        measurement = runner.measure_run(
            scenario, runner.start_lab("--latency", 50), "--concurrency", 32
        )
        seconds, ideal = measurement.wall_seconds, measurement.requests * 0.05 / 32
        yield (
            f"50 ms latency, 40 principals, {name}",
            f"{seconds:.1f} s for {measurement.requests:,} requests: {seconds / ideal:.2f} x ideal",
        )


def measure_waiting(runner: BenchmarkRunner) -> Rows:
    settle = 12
    logout_scenario = use_listed_accounts(FIVE_STORES, 2, 2).replace(
        "auth:", "auth:\n  logout: { http: POST /logout }"
    )
    cases: list[tuple[str, str, list[str], list[str]]] = [
        ("the example", EXAMPLE, [], []),
        ("five stores", FIVE_STORES, [], []),
        ("five stores, listed accounts and a logout", logout_scenario, [], []),
        ("AgentCore Memory", read_template("lab-agentcore"), [], []),
        ("the example, leaking on a read", EXAMPLE, ["--fault", "list-trusts-path"], []),
        ("the example, leaking after a delete", EXAMPLE, ["--fault", "index-survives"], []),
        ("five stores with `--destructive`", FIVE_STORES, [], ["--destructive"]),
    ]
    for name, text, fault, options in cases:
        scenario, ratios = runner.write_scenario(text, (2, 2), f"{settle}s"), []
        for lag in (0, 6, 10):
            env = runner.start_lagging_lab(lag, *fault)
            measurement = runner.measure_run(
                scenario, env, *UNLIMITED_RATE, *options, exit_code=1 if fault else 0
            )
            ratios.append(f"{measurement.wall_seconds / settle:.2f}")
        yield f"Over `settle` of {settle} s, lag 0, 6 and 10 s: {name}", ", ".join(ratios)


def measure_scale(runner: BenchmarkRunner) -> Rows:
    measurements = []
    for principals in ((10, 10), (100, 10)):
        scenario = runner.write_scenario(EXAMPLE, principals, "100ms")
        measurement = select_median(
            [runner.measure_run(scenario, runner.start_lab(), *UNLIMITED_RATE) for _ in range(3)]
        )
        runner.close()
        measurements.append(measurement)
        yield (
            f"{principals[0] * principals[1]:,} principals, {measurement.requests:,} requests",
            f"{measurement.cpu_seconds:.2f} s of CPU, {measurement.peak_megabytes:.0f} MB",
        )
    yield (
        "CPU of the larger against the smaller",
        f"{measurements[1].cpu_seconds / measurements[0].cpu_seconds:.1f} x",
    )


def measure_scan(runner: BenchmarkRunner) -> Rows:
    logs = runner.directory / "logs.json"
    with logs.open("wb") as output_file:
        writer = [sys.executable, str(ROOT / "benches/scan_logs.py"), "1000"]
        subprocess.run(writer, stdout=output_file, check=True)
    forms = []
    for marker in generate_markers(1000):
        shifted = (base64.b64encode(b" " * shift + marker.encode()) for shift in range(3))
        forms += [marker, marker.lower(), marker.encode().hex()]
        forms += [text[4:-4].decode() for text in shifted]
    (runner.directory / "forms.txt").write_text("\n".join(forms))

    def measure_throughput(argv: Argv, exit_code: int) -> float:
        measurement = select_median(
            [runner.measure_command(argv, None, exit_code) for _ in range(3)]
        )
        return logs.stat().st_size / 1e6 / measurement.cpu_seconds

    own, peer = (
        measure_throughput([BINARY, "scan", logs], 0),
        measure_throughput(["rg", "-cFf", "forms.txt", logs], 1),
    )
    yield "`scan` of 1 GB of JSON logs", f"{own:.0f} MB/s per core"
    yield "The same by ripgrep", f"{peer:.0f} MB/s per core: ours is {own / peer:.2f} times that"


def measure_model(runner: BenchmarkRunner) -> Rows:
    scenario = runner.write_scenario(build_streamed_chat(), (2, 2), "100ms")
    calls = runner.measure_run(scenario, runner.start_lab(), *UNLIMITED_RATE).model_calls
    yield "Model calls, 2 x 2 principals, one chat path", str(calls)
    for fault in CHAT_FAULTS:
        measurement = runner.measure_run(
            scenario, runner.start_lab("--fault", fault), *UNLIMITED_RATE, exit_code=1
        )
        yield f"The same with `{fault}`, which is found", str(measurement.model_calls)


def build_openapi_document(collections: int) -> str:
    """Returns an OpenAPI document with create, list, get and delete for each collection."""
    fields = {"id": {"type": "string"}, "text": {"type": "string"}}
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": fields}}}}
    read = {"responses": {"200": {"description": "", **body}}}
    paths: dict[str, object] = {}
    for number in range(collections):
        paths[f"/notes{number}"] = {"post": {"requestBody": body, **read}, "get": read}
        paths[f"/notes{number}/{{id}}"] = {"get": read, "delete": read}
    return json.dumps({"openapi": "3.1.0", "info": {"title": "notes"}, "paths": paths})


def measure_commands(runner: BenchmarkRunner) -> Rows:
    def measure_row(
        label: str, *argv: object, repeats: int = REPEAT_COUNT, exit_code: int = 0
    ) -> tuple[str, str]:
        measurement = select_median(
            [runner.measure_command([BINARY, *argv], env, exit_code) for _ in range(repeats)]
        )
        wall_ms, cpu_ms = measurement.wall_seconds * 1000, measurement.cpu_seconds * 1000
        return label, f"{wall_ms:,.0f} ms, {cpu_ms:,.0f} ms of CPU"

    env = runner.start_lab()
    yield measure_row("`demo`", "demo")
    yield measure_row("`schema`", "schema")
    yield measure_row("`completions`", "completions", "bash")
    published = EXAMPLE + "\ncloudwatch: { namespace: ScopeLeak }\n"
    yield measure_row("`alarm`", "alarm", runner.write_scenario(published, (2, 2), None))
    for count in (20, 200):
        (runner.directory / "api.json").write_text(build_openapi_document(count))
        yield measure_row(
            f"`init`, {count * 4} operations", "init", "-o", "-", "--openapi", "api.json"
        )
    for principals in ((2, 2), (10, 4), (100, 4)):
        size = f"{principals[0] * principals[1]} principals"
        scenario = runner.write_scenario(EXAMPLE, principals, "100ms")
        yield measure_row(f"`plan`, {size}", "plan", scenario)
        runner.measure_run(scenario, env, *UNLIMITED_RATE)
        yield measure_row(f"`report`, {size}", "report", runner.output_directory)
        runner.measure_run(
            scenario, runner.start_lab("--fault", "search-unfiltered"), *UNLIMITED_RATE, exit_code=1
        )
        yield measure_row(
            f"`report` of a leak, {size}", "report", runner.output_directory, exit_code=1
        )
        shards = [f"shard-{number}" for number in range(1, 5)]
        for number, shard_directory in enumerate(shards, 1):
            shard = ["--shard", f"{number}/4", "--out", shard_directory]
            runner.measure_command([BINARY, "run", scenario, *shard, *UNLIMITED_RATE], env)
        yield measure_row(f"`report` of 4 shards, {size}", "report", *shards)
        runner.kill_run_during_settle(runner.write_scenario(EXAMPLE, principals, "10m"), env)
        runner.write_scenario(EXAMPLE, principals, "100ms")
        yield measure_row(
            f"`cleanup`, {size}", "cleanup", runner.output_directory, *UNLIMITED_RATE, repeats=1
        )


def measure_transports(runner: BenchmarkRunner) -> Rows:
    servers: list[tuple[str, str, Callable[[], Env]]] = [
        ("HTTP", FIVE_STORES, runner.start_lab),
        ("SSE", build_streamed_chat(), runner.start_lab),
        ("AgentCore Memory", read_template("lab-agentcore"), runner.start_lab),
        ("AgentCore agents", read_template("lab-agentcore-agents"), runner.start_lab),
        ("MCP", read_template("mcp"), runner.start_mcp_server),
        ("A2A", read_template("a2a"), runner.start_a2a_server),
        ("SQL", read_template("postgres"), runner.start_postgres),
        ("Command", FILE_STORE_SCENARIO, dict),
    ]
    for name, text, start in servers:
        env = start()
        for tenants, actors in ((2, 2), (10, 4)):
            measurement = runner.measure_run(
                runner.write_scenario(text, (tenants, actors), "200ms"), env, *UNLIMITED_RATE
            )
            summary = (
                f"{measurement.requests:,} requests in {measurement.wall_seconds:.1f} s, "
                f"{measurement.cpu_micros_per_request:.0f} µs each, "
                f"{measurement.peak_megabytes:.0f} MB"
            )
            yield f"{name}, {tenants * actors} principals", summary
        runner.close()


def find_parts() -> dict[str, Callable[[BenchmarkRunner], Rows]]:
    """Each function `measure_NAME` of a file in this directory is the part NAME."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    names = [path.stem for path in paths if "\ndef measure_" in path.read_text()]
    return {
        name.removeprefix("measure_"): part
        for module in map(importlib.import_module, names)
        for name, part in vars(module).items()
        if name.startswith("measure_")
    }


def main() -> None:
    parts_by_name = find_parts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts_by_name)}")
    selected = parser.parse_args().parts or list(parts_by_name)
    if unknown := set(selected) - set(parts_by_name):
        parser.error(f"unknown part: {', '.join(unknown)}")
    print("| What | Measured |\n|---|---|")
    for name in selected:
        with tempfile.TemporaryDirectory() as directory:
            runner = BenchmarkRunner(Path(directory))
            try:
                for label, value in parts_by_name[name](runner):
                    print(f"| {label} | {value} |", flush=True)
            finally:
                runner.close()
        print(f"{name}: load average {os.getloadavg()[0]:.1f}", file=sys.stderr)


if __name__ == "__main__":
    main()
