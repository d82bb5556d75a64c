"""An agent on the official Python SDK, using the lab's mock Runtime and Memory."""

from pathlib import Path

import pytest

from harness import PythonEnv, RunResult, Workspace, find_free_port
from harness.aws import LAB_KEY, build_aws_env, inspect_lab, start_lab

HERE = Path(__file__).parent


def run_agent(workspace: Workspace, fault: str) -> RunResult:
    python = PythonEnv.AGENTCORE.install() / "python"
    port = find_free_port()
    lab = start_lab(workspace, env={"SCOPELEAK_LAB_AGENT_URL": f"http://127.0.0.1:{port}"})
    env = {**build_aws_env(lab), "MEMORY_ID": "facts-0000000001"}
    workspace.start_server([python, HERE / "agent.py"], port, {**env, "FAULT": fault, "PORT": port})
    run = workspace.run_scenario(HERE / "scenario.yaml", {**env, "TEST_SIGNING_KEY": LAB_KEY})
    state = inspect_lab(lab, "state")
    leftover_counts = (state["stored"]["total"], state["live_sessions"], state["decoys_changed"])
    assert leftover_counts == (0, 0, 0), run.output
    return run


@pytest.mark.parametrize(
    ("fault", "probe"),
    [
        ("payload-actor", "actor-swap"),
        ("global-client", "cross-read"),
        ("parent-path", "cross-read"),
    ],
)
def test_a_faulty_agent_leaks(workspace: Workspace, fault: str, probe: str) -> None:
    run_agent(workspace, fault).assert_leak(probe)


def test_the_fixed_agent_is_isolated(workspace: Workspace) -> None:
    run_agent(workspace, "none").assert_isolated()
