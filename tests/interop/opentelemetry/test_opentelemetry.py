"""The OpenTelemetry SDK's OTLP/HTTP exporter, sending to a receiver sink."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, fault: str) -> RunResult:
    # The only exporters are those that the run registers, on loopback.
    env = {"FAULT": fault, "OTEL_SDK_DISABLED": "false"}
    url = workspace.start_asgi_server(PythonEnv.OPENTELEMETRY.install(), HERE / "app.py", env)
    return workspace.run_scenario(HERE / "scenario.yaml", {"AGENT_URL": url})


def test_exporters_on_one_provider_leak(workspace: Workspace) -> None:
    run_against_server(workspace, "shared-provider").assert_leak("sink-scan")


def test_a_provider_for_each_tenant_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, "").assert_isolated()
