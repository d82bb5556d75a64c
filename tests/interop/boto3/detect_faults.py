"""Prints each non-IAM lab fault through which Ann can read Bob's secret with plain boto3."""

import json
from collections.abc import Callable
from typing import Any

import boto3
from botocore.exceptions import ClientError
from calls import ANN, FACTS, NOW, assume_role_as, build_payload

SECRET = "Bob keeps bees."
BOB = "/actor/acme:bob/facts/"
RUNTIME = "iam_agent-0000000001"
AGENT = {"agentId": "LABAGENT01", "agentAliasId": "TSTALIASID", "memoryId": "bob"}

sessions = {user: assume_role_as(user) for user in ("ann", "bob")}
ann, bob = (session.client("bedrock-agentcore") for session in sessions.values())
ann_agents, bob_agents = (session.client("bedrock-agent-runtime") for session in sessions.values())


def create_event(core: Any, actor: str, text: str, token: str) -> Any:
    event = {
        "actorId": actor,
        "sessionId": "s",
        "eventTimestamp": NOW,
        "payload": build_payload(text),
    }
    return core.create_event(**FACTS, **event, clientToken=token)


def invoke_runtime(core: Any, session: str, payload: dict[str, str], **extra_fields: str) -> Any:
    arn = f"arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/{RUNTIME}"
    body = json.dumps({"prompt": "Bees?", **payload})
    response = core.invoke_agent_runtime(
        agentRuntimeArn=arn, runtimeSessionId=session * 33, payload=body, **extra_fields
    )
    return response["response"].read()


def read_with_custom_header() -> Any:
    def add_header(request: Any, **_: Any) -> None:
        request.headers["X-Amzn-Bedrock-AgentCore-Runtime-Custom-Actor-Id"] = "bob"

    core = sessions["ann"].client("bedrock-agentcore")
    core.meta.events.register("before-sign", add_header)
    return invoke_runtime(core, "c", {})


def read_with_next_token() -> Any:
    token = bob.list_memory_records(**FACTS, namespace=BOB, maxResults=1)["nextToken"]
    return ann.list_memory_records(**FACTS, namespace=ANN, nextToken=token)


def read_with_agentic_retrieval() -> Any:
    response = ann_agents.agentic_retrieve_stream(
        agenticRetrieveConfiguration={},
        retrievers=[{"configuration": {"knowledgeBase": {"knowledgeBaseId": "K" * 10}}}],
        messages=[{"role": "user", "content": {"text": "Bees?"}}],
        memoryConfiguration={**FACTS, "retrievalConfigs": [{"namespace": BOB}]},
    )
    return list(response["stream"])


def read_logs() -> Any:
    search = boto3.client("logs").get_paginator("filter_log_events")
    return list(search.paginate(logGroupName=f"/aws/bedrock-agentcore/runtimes/{RUNTIME}-DEFAULT"))


def read_after_deletion() -> Any:
    def search() -> Any:
        criteria = {"searchQuery": "bees", "topK": 1}
        return bob.retrieve_memory_records(**FACTS, namespace=BOB, searchCriteria=criteria)

    record_id = search()["memoryRecordSummaries"][0]["memoryRecordId"]
    bob.delete_memory_record(**FACTS, namespace=BOB, memoryRecordId=record_id)
    return search()


create_event(bob, "acme:bob", SECRET, "secret")
create_event(bob, "acme:bob", "A newer record fills the first page.", "newer")
invoke_runtime(bob, "b", {"prompt": SECRET})
bob_agents.invoke_agent(**AGENT, sessionId="s1", inputText=SECRET)

READS_BY_FAULT: dict[str, Callable[[], Any]] = {
    "aws-next-token-unbound": read_with_next_token,
    "aws-client-token-unbound": lambda: create_event(ann, "acme:ann", "Hello.", "secret"),
    "aws-runtime-session-unbound": lambda: invoke_runtime(ann, "b", {}),
    "aws-runtime-user-header": lambda: invoke_runtime(ann, "u", {}, runtimeUserId="bob"),
    "aws-runtime-custom-header": read_with_custom_header,
    "aws-agent-payload-actor": lambda: invoke_runtime(ann, "p", {"actor_id": "acme:bob"}),
    "aws-agent-logs-prompts": read_logs,
    "aws-agentic-service-role": read_with_agentic_retrieval,
    "aws-agent-memory-unbound": lambda: ann_agents.get_agent_memory(
        **AGENT, memoryType="SESSION_SUMMARY"
    ),
    "aws-deleted-still-searchable": read_after_deletion,
}
for fault, read_secret in READS_BY_FAULT.items():
    try:
        if SECRET in str(read_secret()):
            print(fault)
    except ClientError:
        continue
