"""LangGraph's SQLite store, before and after the fix for CVE-2026-71433."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, release: PythonEnv) -> RunResult:
    bin_directory = release.install()
    url = workspace.start_asgi_server(
        bin_directory, HERE / "app.py", {"LANGSMITH_TRACING": "false"}
    )
    return workspace.run_scenario(HERE / "scenario.yaml", {"AGENT_URL": url})


def test_3_1_0_lists_the_items_of_look_alike_users(workspace: Workspace) -> None:
    result = run_against_server(workspace, PythonEnv.LANGGRAPH_STORE_3_1_0)
    result.assert_leak("id-collision")
    assert result.get_finding_values("path") == {"list"}


def test_3_1_1_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, PythonEnv.LANGGRAPH_STORE_3_1_1).assert_isolated()
