"""`discover` and `run` on Agno's AgentOS."""

from pathlib import Path

from harness import PythonEnv, Workspace

HERE = Path(__file__).parent


def test_discovers_a_scenario_that_passes_with_user_isolation(workspace: Workspace) -> None:
    env = {"MODEL_URL": workspace.start_echo_model(), "USER_ISOLATION": "1"}
    env["AGNO_TELEMETRY"] = "false"
    url = workspace.start_asgi_server(PythonEnv.AGNO.install(), HERE / "app.py", env)
    run = workspace.discover_and_run(
        HERE / "accounts.yaml", f"{url}/openapi.json", {"AGENT_URL": url}
    )
    run.assert_isolated()
    run.assert_coverage({"sessions", "memories", "runs"}, 26)
