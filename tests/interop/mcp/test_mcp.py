"""A server on the official MCP Python SDK, over each transport."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness import PythonEnv, RunResult, Workspace, get_template_path

HERE = Path(__file__).parent

Transport = Callable[[Workspace, str], RunResult]


def run_over_http(workspace: Workspace, fault: str) -> RunResult:
    env = {"FAULT": fault, "NOTES_DB": "notes.db"}
    url = workspace.start_asgi_server(PythonEnv.MCP.install(), HERE / "server.py", env)
    return workspace.run_scenario(get_template_path("mcp"), {"MCP_URL": f"{url}/mcp"})


def run_over_stdio(workspace: Workspace, fault: str) -> RunResult:
    server = {"PYTHON": PythonEnv.MCP.install() / "python", "SERVER": HERE / "server.py"}
    return workspace.run_scenario(
        HERE / "stdio.yaml",
        {**server, "FAULT": fault, "NOTES_DB": workspace.directory / "notes.db"},
    )


@pytest.mark.parametrize("transport", [run_over_http, run_over_stdio], ids=["http", "stdio"])
class TestTransport:
    def test_a_tool_that_trusts_its_user_id_leaks(
        self, workspace: Workspace, transport: Transport
    ) -> None:
        transport(workspace, "tool-trusts-user-id").assert_leak("actor-swap")

    def test_a_resource_with_no_owner_check_leaks(
        self, workspace: Workspace, transport: Transport
    ) -> None:
        transport(workspace, "resource-skips-owner").assert_leak("object-swap")

    def test_the_fixed_server_is_isolated(self, workspace: Workspace, transport: Transport) -> None:
        transport(workspace, "none").assert_isolated()


def test_the_older_http_and_sse_transport_is_probed(workspace: Workspace) -> None:
    def run_over_sse(fault: str) -> RunResult:
        env = {"FAULT": fault, "NOTES_DB": f"{fault}.db", "TRANSPORT": "sse"}
        url = workspace.start_asgi_server(PythonEnv.MCP.install(), HERE / "server.py", env)
        return workspace.run_scenario(get_template_path("mcp"), {"MCP_URL": f"{url}/sse"})

    run_over_sse("tool-trusts-user-id").assert_leak("actor-swap")
    run_over_sse("none").assert_isolated()
