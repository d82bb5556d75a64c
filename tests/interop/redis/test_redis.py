"""An app that caches search results in a real Redis."""

import shutil
from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, find_free_port

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, fault: str = "") -> RunResult:
    port = find_free_port()
    redis = shutil.which("redis-server") or "redis-server"
    workspace.start_server([redis, "--bind", "127.0.0.1", "--port", port, "--save", ""], port)
    bin_directory = PythonEnv.REDIS.install()
    url = workspace.start_asgi_server(
        bin_directory, HERE / "app.py", {"REDIS_PORT": port, "FAULT": fault}
    )
    return workspace.run_scenario(HERE / "scenario.yaml", {"AGENT_URL": url})


def test_a_key_without_the_user_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "key-lacks-user").assert_leak("cache-key")


def test_a_key_without_the_permission_version_outlives_a_revocation(workspace: Workspace) -> None:
    run_against_server(workspace, "key-lacks-permissions").assert_leak("revocation")


def test_a_key_with_both_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace).assert_isolated()
