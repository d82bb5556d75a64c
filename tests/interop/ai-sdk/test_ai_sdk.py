"""A chat route on the Vercel AI SDK, which streams its UI message protocol."""

import shutil
from pathlib import Path

from harness import NodeEnv, RunResult, Workspace, find_free_port, get_template_path

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, fault: str) -> RunResult:
    (workspace.directory / "node_modules").symlink_to(NodeEnv.AI_SDK.install())
    shutil.copy(HERE / "server.mjs", workspace.directory)
    port, node = find_free_port(), shutil.which("node") or "node"
    url = workspace.start_server([node, "server.mjs"], port, {"PORT": port, "FAULT": fault})
    return workspace.run_scenario(get_template_path("ai-sdk"), {"AGENT_URL": url})


def test_a_chat_stored_under_its_id_alone_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "chat-without-owner").assert_leak("session-reuse", "cross-write")


def test_a_chat_keyed_by_its_owner_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, "").assert_isolated()
