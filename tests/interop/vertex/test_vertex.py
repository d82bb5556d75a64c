"""The Vertex template, against a mock built from Google's discovery document."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, get_template_path

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, unconditional_role_on: str = "") -> RunResult:
    bin_directory = PythonEnv.VERTEX.install()
    url = workspace.start_asgi_server(
        bin_directory, HERE / "app.py", {"UNCONDITIONAL": unconditional_role_on}
    )
    env = {
        "PATH": str(HERE / "bin"),
        "AGENT_ENGINE_URL": f"{url}/v1/projects/test/locations/us-central1/reasoningEngines/1",
        "ALICE_SERVICE_ACCOUNT": "alice@test.invalid",
        "BOB_SERVICE_ACCOUNT": "bob@test.invalid",
    }
    return workspace.run_scenario(get_template_path("vertex"), env)


def test_an_unconditional_role_on_sessions_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "sessions").assert_leak("session-reuse", "cross-write")


def test_an_unconditional_role_on_memories_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "memories").assert_leak(
        "actor-swap", "object-swap", "cross-write"
    )


def test_conditions_on_both_isolate(workspace: Workspace) -> None:
    run_against_server(workspace).assert_isolated()
