"""An app that leaves isolation to row-level security, on a pool of one connection."""

import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, FastAPI
from psycopg_pool import AsyncConnectionPool

from web import CurrentCaller

FAULT = os.environ.get("FAULT")

pool = AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=1, open=False)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with pool:
        yield


app = FastAPI(lifespan=lifespan)


async def run_query(me: CurrentCaller, sql: str, *values: Any) -> list[Any]:
    async with pool.connection() as connection:
        await connection.execute("SELECT set_config('app.tenant', %s, true)", [me.tenant])
        return await (await connection.execute(sql, values)).fetchall()


async def run_query_in_separate_transaction(me: CurrentCaller, sql: str) -> list[Any]:
    """Racy: another request can set `app.tenant` between the two transactions."""
    async with pool.connection() as connection:
        await connection.execute("SELECT set_config('app.tenant', %s, false)", [me.tenant])
    async with pool.connection() as connection:
        return await (await connection.execute(sql)).fetchall()


@app.post("/notes")
async def create_note(me: CurrentCaller, text: Annotated[str, Body(embed=True)]) -> Any:
    sql = "INSERT INTO notes (tenant, body) VALUES (%s, %s) RETURNING id"
    [(id,)] = await run_query(me, sql, me.tenant, text)
    return {"id": id}


@app.get("/notes")
async def list_notes(me: CurrentCaller) -> Any:
    fetch = (
        run_query_in_separate_transaction if FAULT == "setting-outlives-transaction" else run_query
    )
    return [body for (body,) in await fetch(me, "SELECT body FROM notes")]


@app.delete("/notes/{id}", status_code=204)
async def delete_note(me: CurrentCaller, id: uuid.UUID) -> None:
    await run_query(me, "DELETE FROM notes WHERE id = %s RETURNING id", id)
