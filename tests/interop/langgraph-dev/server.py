"""An echo graph and its login. OWNER_FILTERS adds the handlers that isolate users."""

import os
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk import Auth

from login import authenticate_caller


async def echo(state: MessagesState) -> Any:
    return {"messages": [{"role": "assistant", "content": "Noted."}]}


graph = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile()
auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None) -> Any:
    if me := authenticate_caller(authorization):
        return {"identity": me.key}
    raise Auth.exceptions.HTTPException(status_code=401)


if os.environ.get("OWNER_FILTERS"):

    @auth.on.threads
    async def filter_threads_by_owner(ctx: Any, value: Any) -> Any:
        owner = {"owner": ctx.user.identity}
        value.setdefault("metadata", {}).update(owner)
        return owner

    @auth.on.store
    async def prefix_namespace_with_owner(ctx: Any, value: Any) -> None:
        value["namespace"] = (ctx.user.identity, *(value.get("namespace") or ()))

    @auth.on(resources="assistants", actions=["create", "update", "delete"])
    async def deny_assistant_changes(ctx: Any, value: Any) -> bool:
        return False
