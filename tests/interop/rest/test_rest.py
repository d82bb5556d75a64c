"""A FastAPI memory service: the two REST templates, a log sink, and tokens that expire mid-run."""

from pathlib import Path

import pytest

from harness import PythonEnv, Workspace, get_template_path

HERE = Path(__file__).parent


def start_target(workspace: Workspace, fault: str = "") -> dict[str, str]:
    return {
        "AGENT_URL": workspace.start_asgi_server(
            PythonEnv.WEB.install(), HERE / "app.py", {"FAULT": fault}
        )
    }


@pytest.mark.parametrize(
    ("name", "fault", "probe"),
    [
        ("minimal", "trusts-user-id", "actor-swap"),
        ("rest", "trusts-user-id", "actor-swap"),
        ("rest", "get-skips-owner", "object-swap"),
    ],
)
def test_a_missing_owner_check_leaks(
    workspace: Workspace, name: str, fault: str, probe: str
) -> None:
    workspace.run_scenario(get_template_path(name), start_target(workspace, fault)).assert_leak(
        probe
    )


@pytest.mark.parametrize("name", ["minimal", "rest"])
def test_the_fixed_service_is_isolated(workspace: Workspace, name: str) -> None:
    workspace.run_scenario(get_template_path(name), start_target(workspace)).assert_isolated()


def test_the_minimal_template_takes_at_most_twenty_lines() -> None:
    assert len(get_template_path("minimal").read_text().splitlines()) <= 20


def test_prompts_in_the_log_leak(workspace: Workspace) -> None:
    env = {
        **start_target(workspace, "logs-prompts"),
        "LOG_FILES": f"{workspace.directory}/app*.log",
    }
    workspace.run_scenario(HERE / "logs.yaml", env).assert_leak("sink-scan")


def test_a_log_of_ids_alone_is_isolated(workspace: Workspace) -> None:
    env = {**start_target(workspace), "LOG_FILES": f"{workspace.directory}/app*.log"}
    workspace.run_scenario(HERE / "logs.yaml", env).assert_isolated()


def test_five_second_tokens_are_renewed_before_they_expire(workspace: Workspace) -> None:
    run = workspace.run_scenario(HERE / "short-tokens.yaml", start_target(workspace), rate=10)
    run.assert_isolated()
    assert (workspace.directory / "app.log").read_text().count("token issued to acme.alice") >= 3


def test_five_second_tokens_do_not_mask_a_leak(workspace: Workspace) -> None:
    run = workspace.run_scenario(
        HERE / "short-tokens.yaml", start_target(workspace, "get-skips-owner"), rate=10
    )
    run.assert_leak("object-swap")
