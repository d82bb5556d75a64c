"""A memory API. FAULT enables one fault."""

import logging
import os
import time
import uuid
from typing import Annotated, Any
from urllib.parse import parse_qsl

import jwt
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.security import HTTPBasic

from login import Caller
from search import contains_all_words
from web import CurrentCaller

FAULT = os.environ.get("FAULT")
PAGE_SIZE = 50
TOKEN_LIFETIME_SECONDS = 5

Text = Annotated[str, Body(embed=True)]

app = FastAPI()
memories: dict[str, tuple[Caller, str]] = {}
log = logging.getLogger("app")
log.addHandler(logging.FileHandler("app.log"))
log.setLevel(logging.INFO)


def list_user_memories(me: Caller, user: str) -> list[dict[str, str]]:
    if user != me.actor and FAULT != "trusts-user-id":
        raise HTTPException(403)
    requested_owner = Caller(me.tenant, user)
    return [
        {"id": id, "text": text}
        for id, (owner, text) in memories.items()
        if owner == requested_owner
    ]


def require_owned_id(me: Caller, id: str) -> str:
    if id not in memories or memories[id][0] != me:
        raise HTTPException(404)
    return id


@app.post("/token")
async def issue_token(request: Request) -> Any:
    """OAuth 2 client credentials, for clients named TENANT.ACTOR."""
    client = await authenticate_client(request)
    tenant, actor = client.split(".")
    log.info("token issued to %s", client)
    claims = {
        "tenant": tenant,
        "sub": actor,
        "aud": "agent",
        "exp": time.time() + TOKEN_LIFETIME_SECONDS,
    }
    signed = jwt.encode(claims, os.environ["TEST_SIGNING_KEY"])
    return {"access_token": signed, "token_type": "Bearer", "expires_in": TOKEN_LIFETIME_SECONDS}


async def authenticate_client(request: Request) -> str:
    if basic := await HTTPBasic(auto_error=False)(request):
        client, secret = basic.username, basic.password
    else:
        form = dict(parse_qsl((await request.body()).decode()))
        client, secret = form.get("client_id", ""), form.get("client_secret", "")
    if secret != f"secret-of-{client}":
        raise HTTPException(401, "invalid_client")
    return client


@app.post("/memories", status_code=201)
async def create_memory(me: CurrentCaller, text: Text) -> Any:
    id = str(uuid.uuid4())
    memories[id] = (me, text)
    log.info("%s stored %r", me, text if FAULT == "logs-prompts" else id)
    return {"id": id}


@app.post("/memories/search")
async def search(me: CurrentCaller, user_id: Text, query: Text) -> Any:
    return {
        "results": [
            memory
            for memory in list_user_memories(me, user_id)
            if contains_all_words(query, memory["text"])
        ]
    }


@app.get("/memories")
async def search_own(me: CurrentCaller, q: str) -> Any:
    return await search(me, me.actor, q)


@app.get("/users/{user:path}/memories")
async def list_page(me: CurrentCaller, user: str, after: int = 0) -> Any:
    remaining = list_user_memories(me, user)[after:]
    return {
        "results": remaining[:PAGE_SIZE],
        "next_cursor": str(after + PAGE_SIZE) if remaining[PAGE_SIZE:] else None,
    }


@app.get("/memories/{id}")
async def get_memory(me: CurrentCaller, id: str) -> Any:
    skips_check = FAULT == "get-skips-owner" and id in memories
    return {"id": id, "text": memories[id if skips_check else require_owned_id(me, id)][1]}


@app.put("/memories/{id}", status_code=204)
async def update_memory(me: CurrentCaller, id: str, text: Text) -> None:
    memories[require_owned_id(me, id)] = (me, text)


@app.delete("/memories/{id}", status_code=204)
async def delete_memory(me: CurrentCaller, id: str) -> None:
    del memories[require_owned_id(me, id)]
