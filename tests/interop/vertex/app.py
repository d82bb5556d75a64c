"""A mock of Agent Engine Sessions and Memory Bank.

Routes, parameters and the shapes of requests and responses come from the discovery document.
The access rule is this file's own interpretation of IAM conditions on `sessionUserId` and `memoryScope`.
"""

import os
import secrets
from typing import Any

from fastapi import FastAPI, HTTPException, Request

from discovery import find_method, validate
from search import count_missing_words

UNCONDITIONAL = os.environ.get("UNCONDITIONAL")
USERS = {f"Bearer token-of-{name}@test.invalid": name for name in ("alice", "bob")}
PAGE_SIZE = 5

app = FastAPI()
resources: dict[str, Any] = {}
events: dict[str, list[Any]] = {}


def authorize(user: str, resource: Any) -> None:
    if "userId" in resource:
        allowed = UNCONDITIONAL == "sessions" or resource["userId"] == user
    else:
        allowed = UNCONDITIONAL == "memories" or resource["scope"] == {"user_id": user}
    if not allowed:
        raise HTTPException(403, "PERMISSION_DENIED")


def paginate(field: str, items: list[Any], token: str | None) -> Any:
    start = int(token or 0)
    next_page = {"nextPageToken": str(start + PAGE_SIZE)} if items[start + PAGE_SIZE :] else {}
    return {field: items[start : start + PAGE_SIZE], **next_page}


def retrieve(body: Any) -> Any:
    memories = [
        {"memory": entry} for entry in resources.values() if entry.get("scope") == body["scope"]
    ]
    if search := body.get("similaritySearchParams"):
        memories.sort(
            key=lambda entry: count_missing_words(search["searchQuery"], entry["memory"]["fact"])
        )
        return {"retrievedMemories": memories[: search.get("topK", 3)]}
    return paginate(
        "retrievedMemories", memories, body.get("simpleRetrievalParams", {}).get("pageToken")
    )


def execute_action(user: str, action: str, name: str, body: Any, page_token: str | None) -> Any:
    if action in ("sessions.create", "memories.create"):
        authorize(user, body)
        name = f"{name}/{secrets.randbits(62)}"
        resources[name] = {**body, "name": name}
        return {"name": f"{name}/operations/1", "done": True, "response": resources[name]}
    if action == "memories.retrieve":
        authorize(user, body)
        return retrieve(body)

    name = name.removesuffix(":appendEvent").removesuffix("/events")
    if name not in resources:
        raise HTTPException(404, "NOT_FOUND")
    authorize(user, resources[name])
    match action:
        case "sessions.get" | "memories.get":
            return resources[name]
        case "sessions.delete" | "memories.delete":
            del resources[name]
            return {"name": f"{name}/operations/2", "done": True}
        case "sessions.appendEvent":
            events.setdefault(name, []).append(body)
            return {}
        case "sessions.events.list":
            return paginate("sessionEvents", events.get(name, []), page_token)
    raise HTTPException(403, "PERMISSION_DENIED")


@app.api_route("/v1/{name:path}", methods=["GET", "POST", "DELETE"])
async def handle_request(name: str, request: Request) -> Any:
    if not (user := USERS.get(request.headers.get("authorization", ""))):
        raise HTTPException(401, "UNAUTHENTICATED")
    if not (method := find_method(request.method, f"/v1/{name}")):
        raise HTTPException(404, "NOT_FOUND")
    action = method["id"].partition(".reasoningEngines.")[2]
    try:
        if unknown := request.query_params.keys() - method["parameters"].keys():
            raise ValueError(f"unknown parameters {unknown}")
        body = await request.json() if "request" in method else None
        if "request" in method:
            validate(body, method["request"])
        response = execute_action(user, action, name, body, request.query_params.get("pageToken"))
    except (TypeError, ValueError) as error:
        raise HTTPException(400, f"INVALID_ARGUMENT: {error}") from error
    validate(response, method["response"])
    return response
