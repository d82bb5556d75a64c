"""`discover` and `run` on Mastra's server, with a login that maps no user to a resource."""

import shutil
from pathlib import Path

from harness import NodeEnv, Workspace, find_free_port

HERE = Path(__file__).parent


def test_discovers_that_a_login_alone_leaks_threads(workspace: Workspace) -> None:
    (workspace.directory / "node_modules").symlink_to(NodeEnv.MASTRA.install())
    shutil.copy(HERE / "server.mjs", workspace.directory)
    port = find_free_port()
    env = {"PORT": str(port), "MODEL_URL": workspace.start_echo_model()}
    env["MASTRA_TELEMETRY_DISABLED"] = "1"
    url = workspace.start_server([shutil.which("node") or "node", "server.mjs"], port, env)
    run = workspace.discover_and_run(
        HERE / "accounts.yaml", f"{url}/api/openapi.json", {"AGENT_URL": url}
    )
    assert run.exit_code == 1, run.output
    assert "threads" in run.get_finding_values("store")
    run.assert_coverage({"threads", "conversations", "responses"}, 16)
