"""The MCP TypeScript SDK, before and after the fix for CVE-2026-25536."""

import shutil
from pathlib import Path

from harness import NodeEnv, RunResult, Workspace, find_free_port

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, release: NodeEnv, wiring: str) -> RunResult:
    (workspace.directory / "node_modules").symlink_to(release.install())
    shutil.copy(HERE / "server.mjs", workspace.directory)
    port = find_free_port()
    node = shutil.which("node") or "node"
    url = workspace.start_server([node, "server.mjs"], port, {"PORT": port, "WIRING": wiring})
    return workspace.run_scenario(HERE / "scenario.yaml", {"AGENT_URL": f"{url}/mcp"})


def test_1_25_3_with_one_transport_sends_a_response_to_the_wrong_caller(
    workspace: Workspace,
) -> None:
    run_against_server(workspace, NodeEnv.MCP_1_25_3, "shared").assert_leak("concurrency")


def test_1_26_0_with_a_transport_per_request_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, NodeEnv.MCP_1_26_0, "per-request").assert_isolated()


def test_1_26_0_with_one_transport_fails_every_call_and_is_inconclusive(
    workspace: Workspace,
) -> None:
    run_against_server(workspace, NodeEnv.MCP_1_26_0, "shared").assert_inconclusive()
