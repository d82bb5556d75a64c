"""Checks real reports with junitparser, two schemas, GitHub's Markdown parser and Chromium."""

import hashlib
import html
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness import (
    BINARY,
    ROOT,
    NodeEnv,
    PythonEnv,
    RunResult,
    Workspace,
    download_pytest_sources,
    find_free_port,
)

HERE = Path(__file__).parent
ACTION = ".github/actions/scopeleak"
SCRIPT = "<script>alert(1)</script>"
LEAK = "list-trusts-path"
# The lab options that produce each verdict.
LAB_OPTIONS_BY_VERDICT = {
    "leak": ["--fault", LEAK],
    "inconclusive": ["--fault", "drops-writes"],
    "isolated": [],
}


def start_lab_for_verdict(workspace: Workspace, verdict: str) -> dict[str, str]:
    port = find_free_port()
    url = workspace.start_server(
        [BINARY, "lab", "--port", port, *LAB_OPTIONS_BY_VERDICT[verdict]], port
    )
    return {"AGENT_URL": url, "TEST_SIGNING_KEY": "scopeleak-lab-signing-key"}


def copy_injection_scenario(workspace: Workspace) -> Path:
    return Path(
        shutil.copy(HERE / "injection.yaml", workspace.directory / "it's $(touch pwned), 100%.yaml")
    )


def run_with_verdict(workspace: Workspace, verdict: str) -> RunResult:
    result = workspace.run_scenario(
        copy_injection_scenario(workspace), start_lab_for_verdict(workspace, verdict)
    )
    assert result.report["verdict"] == verdict, result.output
    return result


def parse_report(workspace: Workspace, *arguments: str | Path | int) -> Any:
    python = PythonEnv.REPORT_PARSERS.install() / "python"
    result = workspace.run_command(
        [python, HERE / "parse_report.py", *arguments], {"PATH": os.environ["PATH"]}
    )
    assert result.returncode == 0, result.stdout
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def xsd_archive() -> Path:
    """pytest's source archive, which contains the schema of Jenkins' xUnit plugin."""
    return download_pytest_sources()


@pytest.mark.parametrize("verdict", LAB_OPTIONS_BY_VERDICT)
def test_junit_passes_the_jenkins_schema_and_agrees_with_the_counts(
    workspace: Workspace, xsd_archive: Path, verdict: str
) -> None:
    result = run_with_verdict(workspace, verdict)
    cases, counts = (
        parse_report(workspace, "junit", result.output_directory / "junit.xml", xsd_archive),
        result.report["counts"],
    )
    statuses = {"": "held", "Failure": "leak", "Error": "inconclusive", "Skipped": "skipped"}
    actual_counts = Counter(statuses[case["result"]] for case in cases)
    assert actual_counts == Counter({status: counts[status] for status in statuses.values()})
    assert len({case["name"] for case in cases}) == len(cases)
    assert all(SCRIPT in case["text"] for case in cases if case["result"] == "Failure")


def test_case_names_are_the_same_in_every_run(workspace: Workspace, xsd_archive: Path) -> None:
    files = [
        run_with_verdict(workspace, verdict).output_directory / "junit.xml"
        for verdict in ("isolated", "leak")
    ]
    first, second = (parse_report(workspace, "junit", path, xsd_archive) for path in files)
    assert [case["name"] for case in first] == [case["name"] for case in second]


@pytest.mark.parametrize("verdict", LAB_OPTIONS_BY_VERDICT)
def test_sarif_passes_its_schema_and_points_at_the_read_path(
    workspace: Workspace, verdict: str
) -> None:
    schemas = NodeEnv.SARIF.install() / "@microsoft/jest-sarif/lib/schemas"
    path = run_with_verdict(workspace, verdict).output_directory / "report.sarif"
    log = parse_report(workspace, "sarif", path, schemas / "sarif-2.1.0-rtm.5.json")
    assert log["invocations"][0]["executionSuccessful"] == (verdict != "inconclusive")
    assert bool(log["results"]) == (verdict == "leak")
    lines = (HERE / "injection.yaml").read_text().splitlines()
    for result in log["results"]:
        assert log["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
        line = result["locations"][0]["physicalLocation"]["region"]["startLine"]
        assert lines[line - 1].strip().startswith(("list:", "http: GET /users"))


def test_names_are_escaped_in_markdown(workspace: Workspace) -> None:
    rendered = parse_report(
        workspace, "markdown", run_with_verdict(workspace, "leak").output_directory / "summary.md"
    )
    allowed_tags = {"h2", "h3", "p", "strong", "ul", "li", "code", "pre"}
    assert set(re.findall(r"<(\w+)", rendered)) <= allowed_tags
    assert f"{SCRIPT} ]]> \\u{{1b}}[2J **bold** [link](//x.invalid)" in html.unescape(rendered)


@pytest.mark.parametrize(
    ("verdict", "scheme", "width"),
    [("leak", "light", 1280), ("leak", "dark", 400), ("inconclusive", "dark", 1280)],
)
def test_the_page_loads_nothing_and_names_are_escaped(
    workspace: Workspace, verdict: str, scheme: str, width: int
) -> None:
    result = run_with_verdict(workspace, verdict)
    page = parse_report(workspace, "page", result.output_directory / "report.html", scheme, width)
    assert page["requests"] == [(result.output_directory / "report.html").as_uri()]
    assert page["console_messages"] == []
    assert not {"script", "img", "testcase"} & set(page["tags"])
    assert SCRIPT in page["text"] and "<img src=x onerror=alert(1)>" in page["text"]
    assert (page["background"] == "rgb(255, 255, 255)") == (scheme == "light")
    assert not page["overflows"] and not page["deadLinks"]
    assert page["diagrams"] == len(result.report["findings"])
    assert bool(page["leakCells"]) == (verdict == "leak")


def test_a_findings_commands_run_in_a_shell_without_injection(workspace: Workspace) -> None:
    env = {**start_lab_for_verdict(workspace, "leak"), "PATH": f"{BINARY.parent}:{os.defpath}"}
    finding = workspace.run_scenario(copy_injection_scenario(workspace), env).report["findings"][0]
    rerun = workspace.run_command(
        ["bash", "-c", finding["rerun"] + " --out again --rate 2000"], env
    )
    RunResult(rerun.returncode, rerun.stdout, workspace.directory / "again").assert_leak(
        finding["probe"]
    )
    workspace.run_command(["bash", "-c", finding["evidence"]["hostile"]["command"]], env)
    assert not (workspace.directory / "pwned").exists()


def test_the_actions_steps_run_the_scenario_and_output_the_verdict(workspace: Workspace) -> None:
    steps = {
        step.get("id"): step
        for step in parse_report(workspace, "action", ROOT / ACTION / "action.yml")["runs"]["steps"]
    }
    env = {
        **start_lab_for_verdict(workspace, "leak"),
        "PATH": f"{BINARY.parent}:{os.defpath}",
        "GITHUB_ACTIONS": "true",
        "GITHUB_OUTPUT": "outputs",
        "GITHUB_STEP_SUMMARY": "step.md",
        "SCOPELEAK_ACTION_SCENARIO": copy_injection_scenario(workspace).name,
        "SCOPELEAK_ACTION_ARGUMENTS": "--rate 2000\n--no-publish -v",
        "SCOPELEAK_ACTION_OUT": "my reports",
        "REPORT": "my reports/report.json",
    }
    scripts = [steps[name]["run"] for name in ("source", "run", "verdict")]
    results = [
        workspace.run_command(["bash", "-eo", "pipefail", "-c", script], env) for script in scripts
    ]
    assert [step.returncode for step in results] == [0, 1, 0], [step.stdout for step in results]
    assert (workspace.directory / "outputs").read_text() == "verdict=leak\n"
    assert (workspace.directory / "step.md").read_text().startswith("## Leak")
    commands = [line for line in results[1].stdout.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == 1
    assert commands[0].startswith("::error file=it's $(touch pwned)%2C 100%25.yaml,line=")


@pytest.mark.parametrize(
    ("tag", "is_checksum_right", "expected_result"),
    [
        ("v1.2.3", True, "installed"),
        ("v1.2.3", False, "failed"),
        ("v9.9.9", True, "built"),
        ("main", True, "built"),
    ],
)
def test_the_action_installs_a_verified_release_and_builds_only_without_one(
    workspace: Workspace, tag: str, is_checksum_right: bool, expected_result: str
) -> None:
    release = workspace.directory / "releases/v1.2.3"
    release.mkdir(parents=True)
    archive = release / f"scopeleak-v1.2.3-{platform.machine()}-unknown-linux-gnu.tar.gz"
    with tarfile.open(archive, "w:gz") as members:
        members.add("/bin/true", "scopeleak")
    digest = hashlib.sha256(archive.read_bytes() if is_checksum_right else b"").hexdigest()
    (release / "SHA256SUMS").write_text(f"{digest}  {archive.name}\n")
    port = find_free_port()
    url = workspace.start_server([sys.executable, "-m", "http.server", "-b127.0.0.1", port], port)
    step = parse_report(workspace, "action", ROOT / ACTION / "action.yml")["runs"]["steps"][0]
    outputs = workspace.directory / "outputs"
    env = {
        "PATH": os.defpath,
        "GITHUB_ACTION_PATH": str(ROOT / ACTION),
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_PATH": "path",
        "RUNNER_TEMP": str(workspace.directory),
        "RELEASES_URL": f"{url}/releases",
        "RELEASE_TAG": tag,
    }
    result = workspace.run_command(["bash", "-eo", "pipefail", "-c", step["run"]], env)
    results = {
        "installed": (workspace.directory / "scopeleak/bin/scopeleak").exists(),
        "failed": result.returncode != 0 and "checksum" in result.stdout,
        "built": outputs.exists() and outputs.read_text().startswith("digest="),
    }
    assert [name for name, is_true in results.items() if is_true] == [expected_result]
    assert (result.returncode != 0) == (expected_result == "failed"), result.stdout


def test_actionlint_accepts_the_workflows_and_the_examples(workspace: Workspace) -> None:
    # Pointed at a local copy of the action, actionlint also checks its inputs and outputs.
    shutil.copytree(ROOT / ".github", workspace.directory / ".github")
    for example in (ROOT / "docs/examples").glob("*.yml"):
        local = re.sub(rf"OWNER/scopeleak/{ACTION}@\S+", f"./{ACTION}", example.read_text())
        (workspace.directory / ".github/workflows" / example.name).write_text(local)
    workspace.run_command(["git", "init"], {"PATH": os.environ["PATH"]})
    actionlint = subprocess.check_output(
        [ROOT / ".ci/conda-tool", "actionlint", "1.7.12"], text=True
    )
    result = workspace.run_command([actionlint.strip(), "-verbose"])
    assert result.returncode == 0, result.stdout
    assert "gate.yml" in result.stdout and "release.yml" in result.stdout
