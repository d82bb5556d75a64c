"""An agent on the A2A JavaScript SDK, for protocol version 0.3."""

import shutil
from pathlib import Path

from harness import NodeEnv, RunResult, Workspace, find_free_port

HERE = Path(__file__).parent


def run_against_agent(workspace: Workspace, task_store: str) -> RunResult:
    (workspace.directory / "node_modules").symlink_to(NodeEnv.A2A_0_3.install())
    shutil.copy(HERE / "agent.mjs", workspace.directory)
    port, node = find_free_port(), shutil.which("node") or "node"
    env = {"PORT": str(port), "TASK_STORE": task_store}
    url = workspace.start_server([node, "agent.mjs"], port, env)
    return workspace.run_scenario(HERE / "scenario.yaml", {"A2A_URL": url})


def test_a_shared_task_store_leaks(workspace: Workspace) -> None:
    run_against_agent(workspace, "shared").assert_leak("object-swap")


def test_a_task_store_per_user_is_isolated(workspace: Workspace) -> None:
    run_against_agent(workspace, "per-user").assert_isolated()
