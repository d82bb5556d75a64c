"""Documents that can be shared, with search results cached in Redis."""

import json
import os
import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException
from redis import Redis

from login import Caller
from search import contains_all_words
from web import CurrentCaller

FAULT = os.environ.get("FAULT")

Text = Annotated[str, Body(embed=True)]


@dataclass
class Document:
    owner: Caller
    text: str
    grantees: set[Caller] = field(default_factory=set)


app = FastAPI()
cache = Redis("127.0.0.1", int(os.environ["REDIS_PORT"]))
documents: dict[str, Document] = {}


def get_owned_document(me: Caller, id: str) -> Document:
    if id not in documents or documents[id].owner != me:
        raise HTTPException(404)
    return documents[id]


def build_cache_key(me: Caller, query: str) -> str:
    user = "" if FAULT == "key-lacks-user" else me.key
    version = "" if FAULT == "key-lacks-permissions" else cache.get(f"permissions:{me.key}")
    return f"search:{user}:{version!r}:{query}"


@app.post("/documents")
async def create_document(me: CurrentCaller, text: Text) -> Any:
    id = str(uuid.uuid4())
    documents[id] = Document(me, text)
    return {"id": id}


@app.get("/search")
async def search(me: CurrentCaller, q: str) -> Any:
    key = build_cache_key(me, q)
    if cached := cache.get(key):
        return json.loads(cached)
    results = {
        id: document.text
        for id, document in documents.items()
        if me in (document.owner, *document.grantees) and contains_all_words(q, document.text)
    }
    for id in results:
        cache.sadd(f"cached-in:{id}", key)
    if results:
        cache.set(key, json.dumps(results), ex=600)
    return results


@app.post("/documents/{id}/share", status_code=204)
async def share(me: CurrentCaller, id: str, tenant: Text, user: Text) -> None:
    get_owned_document(me, id).grantees.add(Caller(tenant, user))
    cache.incr(f"permissions:{Caller(tenant, user).key}")


@app.post("/documents/{id}/unshare", status_code=204)
async def unshare(me: CurrentCaller, id: str, tenant: Text, user: Text) -> None:
    get_owned_document(me, id).grantees.discard(Caller(tenant, user))
    cache.incr(f"permissions:{Caller(tenant, user).key}")


@app.delete("/documents/{id}", status_code=204)
async def delete_document(me: CurrentCaller, id: str) -> None:
    get_owned_document(me, id)
    del documents[id]
    cache.delete(f"cached-in:{id}", *cache.smembers(f"cached-in:{id}"))
