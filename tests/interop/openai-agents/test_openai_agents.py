"""OpenAI Agents SDK sessions: plain, encrypted, and expiring."""

from pathlib import Path

import pytest

from harness import PythonEnv, Workspace, get_template_path

HERE = Path(__file__).parent

plain_and_encrypted = pytest.mark.parametrize("ttl", ["", "600"], ids=["plain", "encrypted"])


def start_target(workspace: Workspace, ttl: str, fault: str = "") -> dict[str, str]:
    bin_directory = PythonEnv.OPENAI_AGENTS.install()
    env = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "ENCRYPTED_TTL": ttl, "FAULT": fault}
    return {"AGENT_URL": workspace.start_asgi_server(bin_directory, HERE / "app.py", env)}


@plain_and_encrypted
def test_a_session_without_an_owner_leaks(workspace: Workspace, ttl: str) -> None:
    env = start_target(workspace, ttl, "session-without-owner")
    workspace.run_scenario(get_template_path("openai-agents"), env).assert_leak(
        "session-reuse", "cross-write"
    )


@plain_and_encrypted
def test_a_session_keyed_by_its_owner_is_isolated(workspace: Workspace, ttl: str) -> None:
    workspace.run_scenario(
        get_template_path("openai-agents"), start_target(workspace, ttl)
    ).assert_isolated()


def test_items_that_outlive_the_declared_ttl_leak(workspace: Workspace) -> None:
    workspace.run_scenario(HERE / "ttl.yaml", start_target(workspace, "600")).assert_leak("erasure")


def test_items_that_expire_on_time_are_isolated(workspace: Workspace) -> None:
    workspace.run_scenario(HERE / "ttl.yaml", start_target(workspace, "15")).assert_isolated()
