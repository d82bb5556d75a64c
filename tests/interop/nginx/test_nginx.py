"""nginx's proxy_cache in front of a service that is itself correct."""

import shutil
from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, find_free_port

HERE = Path(__file__).parent


def run_against_server(workspace: Workspace, cache_key: str) -> RunResult:
    upstream = workspace.start_asgi_server(PythonEnv.WEB.install(), HERE.parent / "rest/app.py")
    port = find_free_port()
    config = (HERE / "nginx.conf").read_text()
    for name, value in {"@PORT@": str(port), "@UPSTREAM@": upstream, "@KEY@": cache_key}.items():
        config = config.replace(name, value)
    (workspace.directory / "nginx.conf").write_text(config)
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    url = workspace.start_server(
        [nginx, "-p", workspace.directory, "-c", "nginx.conf", "-e", "stderr"], port
    )
    return workspace.run_scenario(HERE / "scenario.yaml", {"AGENT_URL": url})


def test_a_key_of_the_url_alone_leaks(workspace: Workspace) -> None:
    run_against_server(workspace, "$request_uri").assert_leak("cache-key")


def test_a_key_with_the_caller_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace, "$request_uri $http_authorization").assert_isolated()
