"""Checks the mock AWS services' wire formats with a second, unmodified client."""

from pathlib import Path

import pytest

from harness import PythonEnv, Workspace
from harness.aws import build_aws_env, inspect_lab, start_lab

HERE = Path(__file__).parent


def run_script(workspace: Workspace, lab: str, script: str, *arguments: str) -> str:
    python = PythonEnv.BOTO3.install() / "python"
    result = workspace.run_command([python, "-B", HERE / script, *arguments], build_aws_env(lab))
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.mark.parametrize("test_class", ["Events", "Records", "Roles", "Agents"])
def test_boto3_parses_mock_responses(workspace: Workspace, test_class: str) -> None:
    run_script(workspace, start_lab(workspace), "calls.py", test_class)


def test_mock_stores_metrics_and_alarms_from_boto3(workspace: Workspace) -> None:
    lab = start_lab(workspace)
    run_script(workspace, lab, "calls.py", "Monitoring")
    metrics = inspect_lab(lab, "metrics")
    assert [metric["value"] for metric in metrics] == list(range(500))
    assert metrics[0]["dimensions"] == {"Scenario": "wire"}
    assert [alarm["AlarmName"] for alarm in inspect_lab(lab, "alarms")] == ["leak"]


@pytest.mark.parametrize(
    "fault",
    [
        "",
        "aws-next-token-unbound",
        "aws-client-token-unbound",
        "aws-runtime-session-unbound",
        "aws-runtime-user-header",
        "aws-runtime-custom-header",
        "aws-agent-payload-actor",
        "aws-agent-logs-prompts",
        "aws-agentic-service-role",
        "aws-agent-memory-unbound",
        "aws-deleted-still-searchable",
    ],
)
def test_each_non_iam_fault_leaks_only_through_its_own_path(
    workspace: Workspace, fault: str
) -> None:
    assert (
        run_script(workspace, start_lab(workspace, *fault.split()), "detect_faults.py").strip()
        == fault
    )
