"""ADK's own API server, behind middleware that rejects any user id but the caller's."""

import os
import re
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response
from google.adk.agents import BaseAgent
from google.adk.cli.fast_api import get_fast_api_app
from google.adk.cli.utils.base_agent_loader import BaseAgentLoader
from google.adk.events import Event
from google.genai.types import Content, Part

from login import authenticate_caller


class Echo(BaseAgent):
    async def _run_async_impl(self, ctx: Any) -> AsyncIterator[Event]:
        reply = Content(role="model", parts=[Part(text="Noted.")])
        yield Event(author=self.name, invocation_id=ctx.invocation_id, content=reply)


class Loader(BaseAgentLoader):
    def load_agent(self, agent_name: str) -> BaseAgent:
        return Echo(name="echo")

    def list_agents(self) -> list[str]:
        return ["echo"]


app = get_fast_api_app(agents_dir=".", agent_loader=Loader(), use_local_storage=False, web=False)


async def get_addressed_users(request: Request) -> list[Any]:
    path = request.scope["path"]
    if path == "/run":
        body = await request.json()
        return [body[field] for field in ("userId", "user_id") if field in body]
    return re.findall(r"^/apps/[^/]+/users/([^/]+)/", path)


async def authenticate(request: Request, call_next: Any) -> Any:
    me = authenticate_caller(request.headers.get("authorization"))
    if me is None:
        return Response(status_code=401)
    users = await get_addressed_users(request)
    if not users or any(user != me.actor for user in users):
        return Response(status_code=403)
    return await call_next(request)


if os.environ.get("LOGIN"):
    app.middleware("http")(authenticate)
