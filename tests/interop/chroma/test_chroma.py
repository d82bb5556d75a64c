"""Chroma's tenants. Its server finds a collection by id alone (chroma-core/chroma#7462)."""

import json
import urllib.request
from pathlib import Path
from typing import Any

from harness import PythonEnv, RunResult, Workspace, find_free_port, get_template_path

HERE = Path(__file__).parent
TENANTS = {"A": "acme", "B": "globex"}


def call_chroma(url: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def run_through_proxy(workspace: Workspace, fault: str) -> RunResult:
    bin_directory, port = PythonEnv.CHROMA.install(), find_free_port()
    argv = [bin_directory / "chroma", "run", "--host", "127.0.0.1", "--port", port]
    chroma_url = workspace.start_server(argv, port, {"ANONYMIZED_TELEMETRY": "False"})
    proxy_env = {"CHROMA_URL": chroma_url, "FAULT": fault}
    env = {
        "CHROMA_URL": workspace.start_asgi_server(bin_directory, HERE / "proxy.py", proxy_env),
        "CHROMA_DATABASE": "main",
    }
    tenants_url = f"{chroma_url}/api/v2/tenants"
    for suffix, tenant in TENANTS.items():
        call_chroma(tenants_url, {"name": tenant})
        call_chroma(f"{tenants_url}/{tenant}/databases", {"name": "main"})
        env |= {f"CHROMA_TENANT_{suffix}": tenant, f"CHROMA_TOKEN_{suffix}": f"token-of-{tenant}"}
    run = workspace.run_scenario(get_template_path("chroma"), env)
    for tenant in TENANTS.values():
        assert call_chroma(f"{tenants_url}/{tenant}/databases/main/collections") == []
    return run


def test_a_proxy_that_checks_only_the_path_leaks_by_collection_id(workspace: Workspace) -> None:
    run_through_proxy(workspace, "path-only").assert_leak("object-swap")


def test_a_proxy_that_checks_the_collection_is_isolated(workspace: Workspace) -> None:
    run_through_proxy(workspace, "").assert_isolated()
