"""The lab's mock AWS services, and the settings that point any AWS SDK at a local endpoint."""

import json
import urllib.request
from typing import Any

from harness.workspace import BINARY, Env, Workspace, find_free_port

LAB_KEY = "scopeleak-lab-signing-key"


def build_aws_env(endpoint: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "dummy-aws-secret",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def start_lab(workspace: Workspace, *faults: str, env: Env | None = None) -> str:
    port = find_free_port()
    fault_options = [argument for fault in faults for argument in ("--fault", fault)]
    return workspace.start_server([BINARY, "lab", "--port", port, *fault_options], port, env)


def inspect_lab(lab_url: str, resource: str) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{lab_url}/_lab/aws/{resource}") as response:
        return json.load(response)
