"""A chat app on OpenAI Agents SDK sessions, with a model that repeats its history."""

import os
from typing import Annotated, Any

from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage
from agents.extensions.memory import EncryptedSession
from fastapi import Body, FastAPI
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from web import CurrentCaller

FAULT = os.environ.get("FAULT")
ENCRYPTED_TTL = os.environ.get("ENCRYPTED_TTL")

Text = Annotated[str, Body(embed=True)]


class EchoModel(Model):
    async def get_response(self, input: Any, **_: Any) -> ModelResponse:
        user_messages = dict.fromkeys(
            item["content"] for item in input[:-1] if item.get("role") == "user"
        )
        text = ResponseOutputText(
            type="output_text", text=" ".join([*user_messages, "Ok."]), annotations=[]
        )
        reply = ResponseOutputMessage(
            id="reply", type="message", role="assistant", status="completed", content=[text]
        )
        return ModelResponse(output=[reply], usage=Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("this app does not stream")


app = FastAPI()
agent = Agent(name="echo", model=EchoModel())
sessions: dict[str, SQLiteSession] = {}


def get_session(me: CurrentCaller, id: str) -> Any:
    key = id if FAULT == "session-without-owner" else f"{me.key}:{id}"
    if key not in sessions:
        sessions[key] = SQLiteSession(key)
    if ENCRYPTED_TTL:
        return EncryptedSession(key, sessions[key], "a-master-key-for-tests", int(ENCRYPTED_TTL))
    return sessions[key]


@app.post("/chat")
async def chat(me: CurrentCaller, session_id: Text, message: Text) -> Any:
    result = await Runner.run(agent, message, session=get_session(me, session_id))
    return {"reply": result.final_output}


@app.get("/sessions/{id}/items")
async def list_items(me: CurrentCaller, id: str) -> Any:
    return await get_session(me, id).get_items()


@app.delete("/sessions/{id}", status_code=204)
async def clear_session(me: CurrentCaller, id: str) -> None:
    await get_session(me, id).clear_session()
