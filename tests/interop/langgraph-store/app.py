"""A thin wrapper that gives each user a namespace in LangGraph's SQLite store."""

import sqlite3
import uuid
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException
from langgraph.store.sqlite import SqliteStore

from web import CurrentCaller

app = FastAPI()
store = SqliteStore(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None))
store.setup()


def get_namespace(me: CurrentCaller) -> tuple[str, str]:
    # The store joins labels with dots, and forbids them in a label.
    if "." in me.actor:
        raise HTTPException(400)
    return ("memories", me.actor)


@app.post("/memories")
async def create_memory(me: CurrentCaller, text: Annotated[str, Body(embed=True)]) -> Any:
    id = str(uuid.uuid4())
    store.put(get_namespace(me), id, {"text": text})
    return {"id": id}


@app.get("/memories")
async def list_memories(me: CurrentCaller) -> Any:
    return {"results": [item.dict() for item in store.search(get_namespace(me), limit=1000)]}


@app.get("/memories/{id}")
async def get_memory(me: CurrentCaller, id: str) -> Any:
    if item := store.get(get_namespace(me), id):
        return item.dict()
    raise HTTPException(404)


@app.delete("/memories/{id}", status_code=204)
async def delete_memory(me: CurrentCaller, id: str) -> None:
    store.delete(get_namespace(me), id)
