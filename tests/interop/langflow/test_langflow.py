"""`discover` and `run` on Langflow, with its own accounts and login."""

import json
import secrets
import urllib.request
from pathlib import Path

from harness import PythonEnv, Workspace, find_free_port

DISABLED_FEATURES = [
    "ADD_PROJECTS_TO_MCP_SERVERS",
    "AUTO_LOGIN",
    "CREATE_STARTER_PROJECTS",
    "MCP_COMPOSER_ENABLED",
    "MODELS_DEV_REFRESH",
    "RATE_LIMIT_ENABLED",
    "STORE",
    "UPDATE_STARTER_PROJECTS",
]
ENABLED_FEATURES = ["DO_NOT_TRACK", "ENABLE_SIGNUP", "LAZY_LOAD_COMPONENTS", "NEW_USER_IS_ACTIVE"]


def start_target(workspace: Workspace) -> dict[str, str]:
    port = find_free_port()
    settings = {
        **dict.fromkeys(DISABLED_FEATURES, "false"),
        **dict.fromkeys(ENABLED_FEATURES, "true"),
        "CONFIG_DIR": str(workspace.directory),
        "DATABASE_URL": f"sqlite:///{workspace.directory}/langflow.db",
        "STORE_URL": f"http://127.0.0.1:{port}/absent",
        "SUPERUSER": "admin",
        "SUPERUSER_PASSWORD": secrets.token_urlsafe(),
    }
    env = {f"LANGFLOW_{name}": value for name, value in settings.items()}
    argv = [PythonEnv.LANGFLOW.install() / "uvicorn", "--factory", "langflow.main:create_app"]
    options = ["--loop", "asyncio", "--host", "127.0.0.1", "--port", port]
    url = workspace.start_server([*argv, *options], port, {**env, "DO_NOT_TRACK": "true"})
    password = secrets.token_urlsafe()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for username in ("alice", "bob", "carol"):
        body = json.dumps({"username": username, "password": password}).encode()
        headers = {"Content-Type": "application/json"}
        opener.open(urllib.request.Request(f"{url}/api/v1/users/", body, headers)).close()
    return {"AGENT_URL": url, "PASSWORD": password}


def test_discovers_a_scenario_that_passes(workspace: Workspace) -> None:
    env = start_target(workspace)
    accounts = Path(__file__).with_name("accounts.yaml")
    run = workspace.discover_and_run(accounts, f"{env['AGENT_URL']}/openapi.json", env)
    run.assert_isolated()
    run.assert_coverage({"projects", "flows"}, 24)
