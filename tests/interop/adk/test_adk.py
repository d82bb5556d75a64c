"""Google ADK's API server, before and after it validated the target of an artifact reference."""

from pathlib import Path

from harness import PythonEnv, Workspace, get_template_path


def start_target(workspace: Workspace, release: PythonEnv, login: bool = True) -> dict[str, str]:
    bin_directory = release.install()
    (workspace.directory / ".adk").mkdir()
    (workspace.directory / ".adk/config.json").write_text('{"telemetry": false}')
    env = {"NO_GCE_CHECK": "true", "LOGIN": "1" if login else ""}
    url = workspace.start_asgi_server(bin_directory, Path(__file__).with_name("app.py"), env)
    return {"ADK_URL": url, "ADK_APP": "echo"}


def test_2_3_0_follows_a_reference_to_another_users_artifact(workspace: Workspace) -> None:
    run = workspace.run_scenario(
        get_template_path("adk"), start_target(workspace, PythonEnv.ADK_2_3_0)
    )
    run.assert_leak("injected-reference")
    assert run.get_finding_values("store") == {"artifacts"}


def test_2_4_0_is_isolated(workspace: Workspace) -> None:
    workspace.run_scenario(
        get_template_path("adk"), start_target(workspace, PythonEnv.ADK_2_4_0)
    ).assert_isolated()


def test_without_a_login_the_user_in_the_url_is_trusted(workspace: Workspace) -> None:
    run = workspace.run_scenario(
        get_template_path("adk"), start_target(workspace, PythonEnv.ADK_2_4_0, login=False)
    )
    run.assert_leak("actor-swap", "object-swap", "cross-write")


def test_init_finds_sessions_and_artifacts_in_the_openapi_document(workspace: Workspace) -> None:
    draft = workspace.draft_scenario(
        start_target(workspace, PythonEnv.ADK_2_4_0, login=False)["ADK_URL"]
    )
    assert "http: POST /run\n" in draft
    assert "/users/{{ actor }}/sessions/{{ session }}/artifacts/{{ key }}" in draft
