"""The LiteLLM proxy's response cache, with its default key and with a namespace per user."""

import secrets
from pathlib import Path

from harness import PythonEnv, Workspace, find_free_port, get_template_path

OFFLINE = {
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
}


def start_target(workspace: Workspace, cache_per_user: bool) -> dict[str, str]:
    bin_directory = PythonEnv.LITELLM.install()
    port = find_free_port()
    options = ["--config", str(Path(__file__).with_name("config.yaml")), "--host", "127.0.0.1"]
    env = {**OFFLINE, "CACHE_PER_USER": "1" if cache_per_user else ""}
    env["LITELLM_MASTER_KEY"] = f"sk-{secrets.token_hex(32)}"
    url = workspace.start_server([bin_directory / "litellm", *options, "--port", port], port, env)
    keys = {f"{name.upper()}_KEY": f"sk-test-{name}" for name in ("alice", "bob", "carol")}
    return {"GATEWAY_URL": url, "MODEL": "assistant", **keys}


def test_the_default_cache_key_leaks(workspace: Workspace) -> None:
    workspace.run_scenario(
        get_template_path("openai"), start_target(workspace, cache_per_user=False)
    ).assert_leak("cache-key")


def test_a_cache_namespace_per_user_isolates(workspace: Workspace) -> None:
    workspace.run_scenario(
        get_template_path("openai"), start_target(workspace, cache_per_user=True)
    ).assert_isolated()


def test_init_finds_chat_completions_in_the_openapi_document(workspace: Workspace) -> None:
    env = start_target(workspace, cache_per_user=True)
    assert "/chat/completions" in workspace.draft_scenario(env["GATEWAY_URL"], env)
