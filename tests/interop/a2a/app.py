"""An agent on the official A2A SDK that echoes the earlier messages of a context."""

import json
import os
from collections import defaultdict
from typing import Any

from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationError, SimpleUser
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import Response

from login import authenticate_caller

FAULT = os.environ.get("FAULT")

histories: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        user = "" if FAULT == "history-by-context-alone" else context.call_context.user.user_name
        history = histories[user, context.context_id]
        reply = "You told me: " + " ".join(history)
        history[context.get_user_input()] = None

        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        # Two chunks, so that a stream can split a marker.
        split_index = len(reply) - 20
        await task.add_artifact([new_text_part(reply[:split_index])], "reply")
        await task.add_artifact([new_text_part(reply[split_index:])], "reply", append=True)
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class AuthenticationBackend:
    async def authenticate(self, connection: Any) -> Any:
        if me := authenticate_caller(connection.headers.get("authorization")):
            return AuthCredentials(), SimpleUser(json.dumps(me))
        raise AuthenticationError


def get_task_owner(call: Any) -> str:
    if FAULT == "trusts-tenant-parameter" and call.tenant:
        return json.dumps([call.tenant, json.loads(call.user.user_name)[1]])
    return "" if FAULT == "tasks-without-owner" else call.user.user_name


card = AgentCard(name="notes", capabilities=AgentCapabilities(streaming=True))
handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(get_task_owner), card)
routes = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
app = AuthenticationMiddleware(
    Starlette(routes=[*routes, *create_agent_card_routes(card)]),
    AuthenticationBackend(),
    on_error=lambda *_: Response(status_code=401),
)
