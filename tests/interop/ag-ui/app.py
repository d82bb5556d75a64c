"""AG-UI's LangGraph integration, with a model that repeats the thread's earlier messages.

With FAULT=thread-without-owner, the checkpointer's key is the client's `threadId` alone.
"""

import os
from typing import Any

from ag_ui.core import RunAgentInput
from ag_ui.encoder import EventEncoder
from ag_ui_langgraph import LangGraphAgent
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from web import CurrentCaller

FAULT = os.environ.get("FAULT")


async def generate_reply(state: MessagesState) -> Any:
    texts = [message.text for message in state["messages"][:-1] if message.type == "human"]
    reply = " ".join([*(text.split()[-1] for text in dict.fromkeys(texts)), "Ok."])
    return {"messages": [await GenericFakeChatModel(messages=iter([reply])).ainvoke("")]}


builder = StateGraph(MessagesState).add_node(generate_reply).add_edge(START, "generate_reply")
graph = builder.compile(checkpointer=InMemorySaver())
app = FastAPI()


@app.post("/agent")
async def run_agent(me: CurrentCaller, input: RunAgentInput) -> StreamingResponse:
    if FAULT != "thread-without-owner":
        input.thread_id = f"{me.key}:{input.thread_id}"
    encoder, events = EventEncoder(), LangGraphAgent(name="echo", graph=graph).run(input)
    chunks = (encoder.encode(event) async for event in events)
    return StreamingResponse(chunks, media_type=encoder.get_content_type())
