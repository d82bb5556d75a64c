"""Checks the shipped template and the output of `scopeleak alarm` with third-party parsers."""

import json
from pathlib import Path
from typing import Any

from harness import BINARY, ROOT, PythonEnv, Workspace

HERE = Path(__file__).parent
TEMPLATE = ROOT / "docs/aws/scheduled-run.yaml"
SCENARIO = HERE.parent / "ministack/alarmed.yaml"
TOPIC = "arn:aws:sns:us-east-1:123456789012:pager"


def call_tool(workspace: Workspace, tool: str, *arguments: Path) -> str:
    bin_directory = PythonEnv.CFN_LINT.install()
    result = workspace.run_command([bin_directory / tool, *arguments])
    assert result.returncode == 0, result.stdout
    return result.stdout


def parse_file(workspace: Workspace, path: Path) -> Any:
    return json.loads(call_tool(workspace, "python", HERE / "to_json.py", path))


def write_alarms(workspace: Workspace, name: str, *options: str) -> Path:
    result = workspace.run_command([BINARY, "alarm", SCENARIO, "--sns-topic", TOPIC, *options])
    assert result.returncode == 0, result.stdout
    (workspace.directory / name).write_text(result.stdout)
    return workspace.directory / name


def test_both_templates_pass_cfn_lint(workspace: Workspace) -> None:
    call_tool(workspace, "cfn-lint", TEMPLATE, write_alarms(workspace, "alarms.json"))


def test_the_terraform_parses_as_two_alarms(workspace: Workspace) -> None:
    terraform = parse_file(workspace, write_alarms(workspace, "alarms.tf", "--format", "terraform"))
    kinds = [kind.strip('"') for resource in terraform["resource"] for kind in resource]
    assert kinds == ["aws_cloudwatch_metric_alarm"] * 2


def test_the_template_agrees_with_the_alarm_command_and_the_operator_policy(
    workspace: Workspace,
) -> None:
    resources = parse_file(workspace, TEMPLATE)["Resources"]
    for name, alarm in parse_file(workspace, write_alarms(workspace, "alarms.json"))[
        "Resources"
    ].items():
        shipped = resources[name]["Properties"]
        assert shipped.keys() == alarm["Properties"].keys()
        literals = {key: value for key, value in shipped.items() if isinstance(value, str | int)}
        assert len(literals) >= 7
        assert literals == {key: alarm["Properties"][key] for key in literals}

    def get_actions(policy: Any) -> Any:
        statements = [
            item["Fn::If"][1] if "Fn::If" in item else item for item in policy["Statement"]
        ]
        return {statement["Sid"]: statement["Action"] for statement in statements}

    in_template = resources["OperatorRole"]["Properties"]["Policies"][0]["PolicyDocument"]
    in_docs = json.loads((ROOT / "docs/aws/operator-policy.json").read_text())
    assert get_actions(in_template) == get_actions(in_docs)
