"""An AG-UI endpoint on the protocol's own SDK and LangGraph integration."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, get_template_path

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, fault: str) -> RunResult:
    env = {"FAULT": fault, "LANGSMITH_TRACING": "false"}
    url = workspace.start_asgi_server(PythonEnv.AG_UI.install(), HERE / "app.py", env)
    return workspace.run_scenario(get_template_path("ag-ui"), {"AGENT_URL": url})


def test_a_thread_without_an_owner_leaks(workspace: Workspace) -> None:
    run = run_against_server(workspace, "thread-without-owner")
    run.assert_leak("session-reuse", "cross-write")


def test_a_thread_keyed_by_its_owner_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, "").assert_isolated()
