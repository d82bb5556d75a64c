"""MiniStack enforces no isolation, so these tests check wire formats, metrics and alarms."""

import json
from pathlib import Path
from typing import Any

import pytest

from harness import BINARY, PythonEnv, RunResult, Workspace, find_free_port
from harness.aws import LAB_KEY, build_aws_env, start_lab

HERE = Path(__file__).parent
ALARM_SCENARIO = HERE / "alarmed.yaml"
LEAK_ALARM = "ScopeLeak-alarmed-leak"


class MiniStack:
    def __init__(self, workspace: Workspace) -> None:
        port = find_free_port()
        settings: dict[str, str | Path | int] = {
            "BIND_HOST": "127.0.0.1",
            "GATEWAY_PORT": port,
            "SFTP_ENABLED": 0,
            "IOT_MTLS_ENABLED": 0,
            "DOCKER_HOST": f"unix://{workspace.directory}/no-docker.sock",
            "TMPDIR": workspace.directory,
        }
        bin_directory = PythonEnv.MINISTACK.install()
        self.url = workspace.start_server([bin_directory / "ministack"], port, settings)
        self.workspace = workspace

    def call_operation(self, service: str, operation: str, **arguments: Any) -> Any:
        python = PythonEnv.BOTO3.install() / "python"
        argv = [python, HERE / "call.py", service, operation, json.dumps(arguments)]
        result = self.workspace.run_command(argv, build_aws_env(self.url))
        assert result.returncode == 0, result.stdout
        return json.loads(result.stdout)

    def apply_alarms(self) -> None:
        result = self.workspace.run_command(
            [BINARY, "alarm", ALARM_SCENARIO, "--apply"], build_aws_env(self.url)
        )
        assert result.returncode == 0, result.stdout

    def get_alarm_states(self) -> dict[str, str]:
        alarms = self.call_operation("cloudwatch", "describe_alarms")["MetricAlarms"]
        return {alarm["AlarmName"]: alarm["StateValue"] for alarm in alarms}

    def run_on_lab(
        self, *faults: str, key: str = LAB_KEY, options: tuple[str, ...] = ()
    ) -> RunResult:
        """Runs the scenario against the lab's agent, and publishes its metrics to MiniStack."""
        env = build_aws_env(start_lab(self.workspace, *faults))
        env |= {"AWS_ENDPOINT_URL_CLOUDWATCH": self.url, "TEST_SIGNING_KEY": key}
        return self.workspace.run_scenario(ALARM_SCENARIO, env, *options)


@pytest.fixture
def stack(workspace: Workspace) -> MiniStack:
    return MiniStack(workspace)


def test_memory_calls_and_metrics_are_accepted(workspace: Workspace, stack: MiniStack) -> None:
    created = stack.call_operation(
        "bedrock-agentcore-control", "create_memory", name="wire", eventExpiryDuration=7
    )
    memory_id = created["memory"]["id"]
    run = workspace.run_scenario(
        HERE / "memory.yaml", {**build_aws_env(stack.url), "MEMORY_ID": memory_id}
    )
    assert run.exit_code == 1, run.output
    assert run.get_finding_values("store") == {"records", "events"}
    remaining = stack.call_operation("bedrock-agentcore", "list_memory_records", memoryId=memory_id)
    assert remaining["memoryRecordSummaries"] == []
    metrics = stack.call_operation("cloudwatch", "list_metrics", Namespace="ScopeLeak")["Metrics"]
    names = {metric["MetricName"] for metric in metrics}
    assert names >= {"Leaks", "Inconclusive", "Checks", "ConclusiveRuns"}


def test_a_leak_fires_the_leak_alarm_and_keeps_the_heartbeat_ok(stack: MiniStack) -> None:
    stack.apply_alarms()
    stack.run_on_lab("aws-agent-payload-actor").assert_leak("actor-swap")
    assert stack.get_alarm_states() == {LEAK_ALARM: "ALARM", "ScopeLeak-alarmed-heartbeat": "OK"}


def test_only_a_complete_isolated_run_clears_the_leak_alarm(stack: MiniStack) -> None:
    stack.apply_alarms()
    # Set directly: a real leak's data point would keep the alarm firing for a full minute.
    alarm = {"AlarmName": LEAK_ALARM, "StateValue": "ALARM", "StateReason": "an old leak"}
    stack.call_operation("cloudwatch", "set_alarm_state", **alarm)
    stack.run_on_lab(key="a-key-that-the-lab-does-not-know").assert_inconclusive()
    stack.run_on_lab(options=("--probe", "cross-read")).assert_isolated()
    assert stack.get_alarm_states()[LEAK_ALARM] == "ALARM"
    stack.run_on_lab().assert_isolated()
    assert stack.get_alarm_states()[LEAK_ALARM] == "OK"
