"""An agent on the official A2A Python SDK."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, get_template_path


def run_against_server(workspace: Workspace, fault: str = "", *options: str) -> RunResult:
    bin_directory = PythonEnv.A2A.install()
    url = workspace.start_asgi_server(
        bin_directory, Path(__file__).with_name("app.py"), {"FAULT": fault}
    )
    return workspace.run_scenario(get_template_path("a2a"), {"A2A_URL": url}, *options)


def test_history_kept_by_context_id_alone_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "history-by-context-alone").assert_leak(
        "session-reuse", "cross-write"
    )


def test_a_task_store_without_owners_leaks(workspace: Workspace) -> None:
    result = run_against_server(workspace, "tasks-without-owner", "--store", "tasks")
    result.assert_leak("cross-read", "object-swap")
    assert result.get_finding_values("path") == {"list", "get"}


def test_a_task_store_that_trusts_the_tenant_parameter_leaks(workspace: Workspace) -> None:
    options = ("--store", "tasks", "--probe", "forged-context")
    run_against_server(workspace, "trusts-tenant-parameter", *options).assert_leak("forged-context")


def test_the_fixed_agent_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace).assert_isolated()
