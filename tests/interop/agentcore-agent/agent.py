"""An agent on the official AgentCore SDK that saves its turns. FAULT enables a fault."""

import os
from collections.abc import Iterator
from typing import Any

import jwt
from bedrock_agentcore import BedrockAgentCoreApp, RequestContext
from bedrock_agentcore.memory import MemoryClient

FAULT = os.environ["FAULT"]
MEMORY_ID = os.environ["MEMORY_ID"]
MAX_SAVED_LENGTH = 600

app = BedrockAgentCoreApp()
client = MemoryClient()


class UserMemory:
    def __init__(self, actor: str) -> None:
        self.actor = actor

    def recall(self, question: str) -> list[str]:
        path = "/actor/" if FAULT == "parent-path" else f"/actor/{self.actor}/"
        records = client.retrieve_memories(MEMORY_ID, namespace_path=path, query=question)
        return [record["content"]["text"] for record in records]


cached: UserMemory | None = None


def get_user_memory(actor: str) -> UserMemory:
    global cached
    if FAULT != "global-client":
        return UserMemory(actor)
    cached = cached or UserMemory(actor)
    return cached


@app.entrypoint
def invoke(payload: Any, context: RequestContext) -> Iterator[str]:
    # The runtime has verified the token before the agent sees it.
    token = context.request_headers["Authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, options={"verify_signature": False})
    actor = f"{claims['tenant']}:{claims['sub']}"
    if FAULT == "payload-actor":
        actor = payload.get("actor_id") or actor
    response = " ".join(get_user_memory(actor).recall(payload["prompt"])) or "I do not know."
    turn = [(payload["prompt"], "USER"), (response[:MAX_SAVED_LENGTH], "ASSISTANT")]
    client.create_event(MEMORY_ID, actor, context.session_id, turn)
    return (response[start : start + 9] for start in range(0, len(response), 9))


app.run(int(os.environ["PORT"]), host="127.0.0.1")
