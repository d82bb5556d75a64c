"""Calls every mock AWS operation through boto3. The argument names the test class to run."""

import json
import unittest
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import boto3
from botocore.exceptions import ClientError

NOW = datetime.now(UTC)
FACTS = {"memoryId": "facts-0000000001"}
ANN = "/actor/acme:ann/facts/"


def assume_role_as(user: str) -> Any:
    credentials = boto3.client("sts").assume_role(
        RoleArn="arn:aws:iam::123456789012:role/scopeleak-tenant",
        RoleSessionName="wire",
        Tags=[{"Key": "tenantId", "Value": "acme"}, {"Key": "userId", "Value": user}],
    )["Credentials"]
    assert credentials["Expiration"] > NOW
    return boto3.Session(
        credentials["AccessKeyId"], credentials["SecretAccessKey"], credentials["SessionToken"]
    )


def build_payload(text: str) -> list[Any]:
    return [{"conversational": {"role": "USER", "content": {"text": text}}}]


def get_texts(records: list[Any]) -> list[str]:
    return [record["content"]["text"] for record in records]


class AgentCoreTestCase(unittest.TestCase):
    core = boto3.client("bedrock-agentcore")

    def assert_refused(self, code: str, call: Callable[..., Any], **arguments: Any) -> None:
        with self.assertRaises(ClientError) as raised:
            call(**arguments)
        self.assertEqual(raised.exception.response["Error"]["Code"], code)

    def create_event(self, actor: str, payload: list[Any], **extra_fields: Any) -> Any:
        fields = {
            **FACTS,
            "actorId": actor,
            "sessionId": "s1",
            "eventTimestamp": NOW,
            **extra_fields,
        }
        return self.core.create_event(payload=payload, **fields)["event"]

    def list_record_texts(self, **scope: str) -> list[str]:
        return get_texts(
            self.core.list_memory_records(**{**FACTS, **scope})["memoryRecordSummaries"]
        )


class Events(AgentCoreTestCase):
    def test_three_payload_kinds_are_returned_until_deleted(self) -> None:
        payload = [*build_payload("hello"), {"blob": {"a": [1]}}, {"json": {"content": {"b": 2}}}]
        event = self.create_event("t:a/b", payload, extractionMode="SKIP")
        address = {**FACTS, **{key: event[key] for key in ("actorId", "sessionId", "eventId")}}
        self.assertEqual(self.core.get_event(**address)["event"]["payload"], payload)
        self.assertEqual(self.list_record_texts(namespacePath="/actor/t:a/"), [])
        sessions = self.core.list_sessions(**FACTS, actorId="t:a/b")["sessionSummaries"]
        self.assertEqual([session["sessionId"] for session in sessions], ["s1"])
        self.assertIn({"actorId": "t:a/b"}, self.core.list_actors(**FACTS)["actorSummaries"])
        self.core.delete_event(**address)
        self.assert_refused("ResourceNotFoundException", self.core.get_event, **address)

    def test_pages_are_newest_first_and_client_token_is_idempotent(self) -> None:
        ids = [
            self.create_event("pager", build_payload("x"), clientToken=token)["eventId"]
            for token in "abcc"
        ]
        pages = self.core.get_paginator("list_events").paginate(
            **FACTS, actorId="pager", sessionId="s1", PaginationConfig={"PageSize": 2}
        )
        paged = [[event["eventId"] for event in page["events"]] for page in pages]
        self.assertEqual(paged, [[ids[2], ids[1]], [ids[0]]])

    def test_a_branch_includes_its_parent_up_to_the_fork(self) -> None:
        root, later = (self.create_event("forker", build_payload(text))["eventId"] for text in "ab")
        side_event = self.create_event(
            "forker", build_payload("c"), branch={"name": "side", "rootEventId": root}
        )

        def list_event_ids(**branch: Any) -> list[str]:
            options = {"filter": {"branch": branch}} if branch else {}
            page = self.core.list_events(**FACTS, actorId="forker", sessionId="s1", **options)
            return [event["eventId"] for event in page["events"]]

        self.assertEqual(list_event_ids(), [later, root])
        self.assertEqual(list_event_ids(name="side"), [side_event["eventId"], root])
        self.assertEqual(
            list_event_ids(name="side", includeParentBranches=False), [side_event["eventId"]]
        )

    def test_extraction_fills_the_templates_that_get_memory_describes(self) -> None:
        memory_id = "variables-0000000006"
        memory = boto3.client("bedrock-agentcore-control").get_memory(memoryId=memory_id)["memory"]
        variables = {entry["key"]: "v" for entry in memory["namespaceKeys"]}
        namespace = memory["strategies"][0]["namespaceTemplates"][0].format(**variables)
        self.create_event("a", build_payload("lacks its variables"), memoryId=memory_id)
        self.core.ingest_data(
            memoryId=memory_id,
            actorId="a",
            contentTimestamp=NOW,
            source={"inline": {"payload": build_payload("ingested")}},
            extractionConfig={"namespaceVariables": variables},
        )
        self.assertEqual(
            self.list_record_texts(memoryId=memory_id, namespace=namespace), ["ingested"]
        )

    def test_a_failed_job_can_be_started_again(self) -> None:
        [job] = self.core.list_memory_extraction_jobs(**FACTS)["jobs"]
        self.core.start_memory_extraction_job(**FACTS, extractionJob={"jobId": job["jobID"]})
        self.assertEqual(self.core.list_memory_extraction_jobs(**FACTS)["jobs"], [])


class Records(AgentCoreTestCase):
    def test_a_record_is_created_found_changed_and_deleted(self) -> None:
        entry = {"namespaces": [ANN.strip("/")], "timestamp": NOW}
        records = [
            {**entry, "requestIdentifier": text, "content": {"text": f"likes {text}"}}
            for text in ("tea", "rain")
        ]
        created = self.core.batch_create_memory_records(**FACTS, records=records)
        tea, rain = ({"memoryRecordId": r["memoryRecordId"]} for r in created["successfulRecords"])
        results = self.core.retrieve_memory_records(
            **FACTS, namespacePath="/actor/", searchCriteria={"searchQuery": "Tea?", "topK": 1}
        )
        self.assertEqual(get_texts(results["memoryRecordSummaries"]), ["likes tea"])
        self.assertEqual(self.list_record_texts(namespace="/actor/"), [])
        self.assertEqual(self.list_record_texts(namespacePath="/actor/acme:an"), [])

        change = {**tea, "timestamp": NOW, "content": {"text": "likes coffee"}}
        self.core.batch_update_memory_records(**FACTS, records=[change])
        record = self.core.get_memory_record(**FACTS, **tea)["memoryRecord"]
        self.assertEqual((get_texts([record]), record["namespaces"]), (["likes coffee"], [ANN]))

        self.core.delete_memory_record(**FACTS, **tea, namespace=ANN)
        batch = self.core.batch_delete_memory_records(**FACTS, records=[tea, rain])
        self.assertEqual([entry["errorCode"] for entry in batch["failedRecords"]], [404])
        self.assertEqual(self.list_record_texts(namespace=ANN), [])

    def test_bad_scopes_are_refused(self) -> None:
        for scope in ({}, {"namespace": "/a/../b"}, {"namespace": ANN, "namespacePath": ANN}):
            self.assert_refused("ValidationException", self.list_record_texts, **scope)


class Roles(AgentCoreTestCase):
    def test_session_is_identified_by_key_and_restricted_by_tags(self) -> None:
        ann = assume_role_as("ann")
        arn = ann.client("sts").get_caller_identity()["Arn"]
        self.assertTrue(arn.endswith(":assumed-role/scopeleak-tenant/wire"), arn)
        read = ann.client("bedrock-agentcore").list_memory_records
        read(**FACTS, namespace=ANN)
        self.assert_refused("AccessDeniedException", read, **FACTS, namespacePath="/")

    def test_sts_refuses_in_its_own_protocol(self) -> None:
        self.assert_refused("AccessDenied", assume_role_as, user="ann/x")
        self.assert_refused("ValidationError", assume_role_as, user="*")


class Agents(AgentCoreTestCase):
    def test_runtime_returns_buffered_or_streamed_response_and_wraps_agent_errors(self) -> None:
        core = assume_role_as("ann").client("bedrock-agentcore")
        session = {
            "agentRuntimeArn": "arn:aws:bedrock-agentcore:us-east-1:123456789012"
            ":runtime/iam_agent-0000000001",
            "runtimeSessionId": "s" * 33,
        }

        def invoke(**payload: Any) -> Any:
            return core.invoke_agent_runtime(**session, payload=json.dumps(payload))["response"]

        invoke(prompt="My bicycle is green.").read()
        core.stop_runtime_session(**session)
        self.assertIn("My bicycle is green.", json.load(invoke(prompt="Colour?"))["result"])
        events = [line[6:] for line in invoke(prompt="Colour?", stream=True).iter_lines() if line]
        self.assertIn("My bicycle is green.", "".join(map(json.loads, events)))
        self.assert_refused("RuntimeClientError", invoke, prompt="Colour?", actor_id="acme:bob")

    def test_a_bedrock_agent_remembers_across_sessions(self) -> None:
        agents = boto3.client("bedrock-agent-runtime")
        memory = {"agentId": "LABAGENT01", "agentAliasId": "TSTALIASID", "memoryId": "ann"}

        def invoke(session: str, text: str) -> bytes:
            events = agents.invoke_agent(**memory, sessionId=session, inputText=text)["completion"]
            return b"".join(event["chunk"]["bytes"] for event in events)

        def get_summaries() -> Any:
            return agents.get_agent_memory(**memory, memoryType="SESSION_SUMMARY")["memoryContents"]

        invoke("s1", "My kite is red.")
        self.assertIn(b"My kite is red.", invoke("s2", "Colour?"))
        self.assertEqual(get_summaries()[0]["sessionSummary"]["summaryText"], "My kite is red.")
        agents.delete_agent_memory(**memory)
        self.assertEqual(get_summaries(), [])

    def test_agentic_retrieval_follows_persistence_mode(self) -> None:
        self.create_event("acme:bob", build_payload("My boat is blue."))
        binding = {"actorId": "acme:bob", "sessionId": "s2"}
        for mode, expected_count in (("NONE", 0), ("DEFAULT", 1)):
            stream = boto3.client("bedrock-agent-runtime").agentic_retrieve_stream(
                agenticRetrieveConfiguration={},
                retrievers=[{"configuration": {"knowledgeBase": {"knowledgeBaseId": "K" * 10}}}],
                messages=[{"role": "user", "content": {"text": "Which boat?"}}],
                memoryConfiguration={
                    **FACTS,
                    "persistenceMode": mode,
                    "sessionBinding": binding,
                    "retrievalConfigs": [{"namespacePath": "/actor/acme:bob/"}],
                },
            )["stream"]
            self.assertEqual(get_texts(list(stream)[-1]["result"]["results"]), ["My boat is blue."])
            self.assertEqual(
                len(self.core.list_events(**FACTS, **binding)["events"]), expected_count
            )


class Monitoring(AgentCoreTestCase):
    def test_accepts_compressed_metrics_and_validates_alarm_period(self) -> None:
        cloudwatch = boto3.client("cloudwatch")
        metric = {"MetricName": "Leaks", "Dimensions": [{"Name": "Scenario", "Value": "wire"}]}
        data = [{**metric, "Value": value, "Timestamp": NOW} for value in range(500)]
        cloudwatch.put_metric_data(Namespace="ScopeLeak", MetricData=data)
        alarm = {**metric, "AlarmName": "leak", "EvaluationPeriods": 1}
        cloudwatch.put_metric_alarm(**alarm, Period=60)
        self.assert_refused("ValidationException", cloudwatch.put_metric_alarm, **alarm, Period=90)

    def test_log_search_continues_after_empty_page(self) -> None:
        logs = boto3.client("logs")
        events = [{"timestamp": 1, "message": text} for text in ("run a-1 began", "other")]
        logs.put_log_events(logGroupName="app", logStreamName="one", logEvents=events)
        pages = logs.get_paginator("filter_log_events").paginate(
            logGroupName="app", filterPattern='"a-1"'
        )
        results = [[event["message"] for event in page["events"]] for page in pages]
        self.assertEqual(results, [[], ["run a-1 began"]])
        self.assert_refused(
            "ResourceNotFoundException", logs.filter_log_events, logGroupName="none"
        )


if __name__ == "__main__":
    unittest.main()
