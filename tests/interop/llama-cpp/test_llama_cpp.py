"""llama.cpp's server, whose prompt cache serves all its API keys."""

from pathlib import Path

from harness import CondaEnv, PythonEnv, Workspace, find_free_port

HERE = Path(__file__).parent


def start_llama_server(workspace: Workspace, keys: str) -> int:
    port = find_free_port()
    model = workspace.directory / f"model-{port}.gguf"
    result = workspace.run_command(
        [PythonEnv.GGUF.install() / "python", HERE / "write_model.py", model]
    )
    assert result.returncode == 0, result.stdout
    argv = [CondaEnv.LLAMA_CPP.install() / "llama-server", "--model", model, "--api-key", keys]
    options = ["--chat-template", "chatml", "--threads", 1, "--offline", "--no-webui"]
    workspace.start_server([*argv, *options, "--host", "127.0.0.1", "--port", port], port)
    return port


def test_one_server_for_two_tenants_leaks_by_counts_and_by_timing(workspace: Workspace) -> None:
    port = start_llama_server(workspace, "key-of-acme,key-of-globex")
    run = workspace.run_scenario(HERE / "scenario.yaml", {"ACME_PORT": port, "GLOBEX_PORT": port})
    run.assert_leak("prompt-cache")
    summaries = {finding["store"]: finding["summary"] for finding in run.report["findings"]}
    assert "had more cached tokens" in summaries["counts"]
    assert "had a shorter" in summaries["timing"]


def test_a_server_for_each_tenant_is_isolated(workspace: Workspace) -> None:
    env = {
        f"{tenant.upper()}_PORT": start_llama_server(workspace, f"key-of-{tenant}")
        for tenant in ("acme", "globex")
    }
    workspace.run_scenario(HERE / "scenario.yaml", env).assert_isolated()
