"""`langgraph dev`, with a login alone and with owner filters."""

import json
import shutil
from pathlib import Path

from harness import PythonEnv, Workspace, find_free_port, get_template_path

OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


def start_target(workspace: Workspace, owner_filters: bool) -> dict[str, str]:
    bin_directory = PythonEnv.LANGGRAPH.install()
    shutil.copy(Path(__file__).with_name("server.py"), workspace.directory)
    config = {
        "dependencies": ["."],
        "graphs": {"echo": "./server.py:graph"},
        "auth": {"path": "./server.py:auth", "disable_studio_auth": True},
    }
    (workspace.directory / "langgraph.json").write_text(json.dumps(config))
    port = find_free_port()
    options = ["--no-browser", "--no-reload", "--n-jobs-per-worker", "32", "--host", "127.0.0.1"]
    env = {**OFFLINE, "OWNER_FILTERS": "1" if owner_filters else ""}
    url = workspace.start_server(
        [bin_directory / "langgraph", "dev", *options, "--port", port], port, env
    )
    return {"LANGGRAPH_URL": url, "ASSISTANT_ID": "echo"}


def test_a_login_alone_leaks_threads_and_the_store(workspace: Workspace) -> None:
    run = workspace.run_scenario(
        get_template_path("langgraph"), start_target(workspace, owner_filters=False)
    )
    run.assert_leak("cross-read", "session-reuse", "object-swap", "cross-write")
    assert run.get_finding_values("store") == {"threads", "store"}


def test_owner_filters_isolate(workspace: Workspace) -> None:
    workspace.run_scenario(
        get_template_path("langgraph"), start_target(workspace, owner_filters=True)
    ).assert_isolated()


def test_init_finds_threads_and_the_store_in_the_openapi_document(workspace: Workspace) -> None:
    draft = workspace.draft_scenario(start_target(workspace, owner_filters=True)["LANGGRAPH_URL"])
    assert "http: GET /threads/{{ session }}/state" in draft
    assert "http: PUT /store/items" in draft


def test_discovers_a_scenario_that_passes_with_owner_filters(workspace: Workspace) -> None:
    env = start_target(workspace, owner_filters=True)
    accounts = Path(__file__).with_name("accounts.yaml")
    run = workspace.discover_and_run(accounts, f"{env['LANGGRAPH_URL']}/openapi.json", env)
    run.assert_isolated()
    run.assert_coverage({"threads", "runs", "items"}, 15)
