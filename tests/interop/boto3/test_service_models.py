"""Checks every request of a run against botocore's service models, which AWS publishes."""

import json
import re
import urllib.request
from pathlib import Path
from typing import Any

import pytest

from harness import PythonEnv, Workspace, find_free_port, get_template_path
from harness.aws import LAB_KEY, build_aws_env, start_lab

HERE = Path(__file__).parent
ARN_PREFIX = "arn:aws:bedrock-agentcore:us-east-1:123456789012"
TEMPLATE_ENV = {
    "TEST_SIGNING_KEY": LAB_KEY,
    "TENANT_ROLE_ARN": "arn:aws:iam::123456789012:role/scopeleak-tenant",
    "RUNTIME_ARN": f"{ARN_PREFIX}:runtime/iam_agent-0000000001",
    "HARNESS_ARN": f"{ARN_PREFIX}:harness/support-0000000001",
    "MEMORY_ID": "facts-0000000001",
    "CODE_INTERPRETER_ID": "aws.codeinterpreter.v1",
    "ACME_KNOWLEDGE_BASE": "ACME000000",
    "ACME_DATA_SOURCE": "SOURCE0001",
    "GLOBEX_KNOWLEDGE_BASE": "GLOBEX0000",
    "GLOBEX_DATA_SOURCE": "SOURCE0002",
    "VECTOR_BUCKET": "tenants",
    "ACME_INDEX": "acme",
    "GLOBEX_INDEX": "globex",
}
URL_NAMES = ("AGENTCORE", "BEDROCK_AGENT", "BEDROCK_AGENT_RUNTIME", "S3_VECTORS")
# On a plain HTTP request, the other probes add fields on purpose.
ADDRESSING_PROBES = "--probe=cross-read,actor-swap,session-reuse,object-swap,erasure"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_proxy(workspace: Workspace) -> str:
    python, port = PythonEnv.BOTO3.install() / "python", find_free_port()
    argv = [python, "-B", HERE / "model_proxy.py", port, start_lab(workspace)]
    return workspace.start_server(argv, port)


def get_proxy_results(proxy: str) -> Any:
    with OPENER.open(f"{proxy}/_models") as response:
        return json.load(response)


def check_run(workspace: Workspace, scenario: str, operations: str, *options: str) -> None:
    proxy = start_proxy(workspace)
    path = workspace.directory / "scenario.yaml"
    path.write_text(re.sub(r"settle: .*", "settle: 200ms", scenario))
    env = {**build_aws_env(proxy), **TEMPLATE_ENV, **{f"{name}_URL": proxy for name in URL_NAMES}}
    run = workspace.run_scenario(path, env, *options)
    results = get_proxy_results(proxy)
    assert results["violations"] == []
    assert set(operations.split()) - set(results["operations"]) == set()
    run.assert_isolated()


def test_memory_requests_match_the_models(workspace: Workspace) -> None:
    scenario = get_template_path("lab-agentcore").read_text()
    metadata = r'\g<0>\n      metadata: { user: "{{ actor }}" }'
    scenario = re.sub(r"holds: (records|events)", metadata, scenario)
    operations = """AssumeRole GetMemory PutMetricData CreateEvent GetEvent ListEvents DeleteEvent
        ListSessions ListActors ListMemoryExtractionJobs IngestData BatchCreateMemoryRecords
        BatchUpdateMemoryRecords BatchDeleteMemoryRecords GetMemoryRecord DeleteMemoryRecord
        ListMemoryRecords RetrieveMemoryRecords"""
    check_run(workspace, scenario + "cloudwatch: { namespace: ScopeLeak }\n", operations)


@pytest.mark.parametrize(
    ("template", "operations"),
    [
        (
            "lab-agentcore-agents",
            """InvokeAgentRuntime StopRuntimeSession AgenticRetrieveStream InvokeAgent
            GetAgentMemory DeleteAgentMemory FilterLogEvents""",
        ),
        ("knowledge-base", "IngestKnowledgeBaseDocuments Retrieve DeleteKnowledgeBaseDocuments"),
        ("s3-vectors", "PutVectors QueryVectors GetVectors ListVectors DeleteVectors"),
        ("agentcore-harness", "InvokeHarness"),
        ("agentcore-commands", "InvokeAgentRuntimeCommand StopRuntimeSession"),
        (
            "agentcore-interpreter",
            "StartCodeInterpreterSession InvokeCodeInterpreter StopCodeInterpreterSession",
        ),
    ],
)
def test_template_requests_match_the_models(
    workspace: Workspace, template: str, operations: str
) -> None:
    scenario = get_template_path(template).read_text()
    check_run(workspace, scenario, operations, f"{ADDRESSING_PROBES},sink-scan")


def test_proxy_reports_an_unknown_field_and_a_wrong_type(workspace: Workspace) -> None:
    proxy = start_proxy(workspace)
    request = urllib.request.Request(
        f"{proxy}/memories/facts-0000000001/memoryRecords",
        json.dumps({"namespace": "/a/", "pageSize": 1, "metadataFilters": [7]}).encode(),
        {"authorization": "AWS4-HMAC-SHA256 Credential=test/"},
    )
    OPENER.open(request).close()
    assert get_proxy_results(proxy)["violations"] == [
        "ListMemoryRecords.metadataFilters[] is not a structure",
        "ListMemoryRecords.pageSize is unknown",
    ]
