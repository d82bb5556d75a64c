"""Chainlit over Socket.IO. Up to 2.8.4, a message sent into another user's thread takes it over."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, find_free_port

HERE = Path(__file__).parent


def run_chainlit(workspace: Workspace, environment: PythonEnv) -> RunResult:
    port = find_free_port()
    argv = [environment.install() / "chainlit", "run", HERE / "app.py", "--headless"]
    env = {
        "CHAINLIT_APP_ROOT": str(workspace.directory),
        "CHAINLIT_AUTH_SECRET": "a-secret-that-signs-only-test-cookies",
        "TRACELOOP_TELEMETRY": "false",
    }
    url = workspace.start_server([*argv, "--host", "127.0.0.1", "--port", port], port, env)
    scenario_env = {"AGENT_URL": url, "PASSWORD": "test-password"}
    return workspace.run_scenario(HERE / "scenario.yaml", scenario_env)


def test_2_8_4_lets_a_user_take_over_a_thread(workspace: Workspace) -> None:
    run_chainlit(workspace, PythonEnv.CHAINLIT_2_8_4).assert_leak("cross-write")


def test_2_8_5_is_isolated(workspace: Workspace) -> None:
    run_chainlit(workspace, PythonEnv.CHAINLIT_2_8_5).assert_isolated()
