"""A knowledge base per tenant, with exports that a background job zips."""

import asyncio
import io
import os
import secrets
import uuid
import zipfile
from typing import Annotated, Any, NamedTuple

from fastapi import BackgroundTasks, Body, FastAPI, HTTPException, Request, Response, UploadFile

from search import count_missing_words
from web import CurrentCaller

FAULT = os.environ.get("FAULT")


class Owned(NamedTuple):
    tenant: str
    value: str


app = FastAPI()
documents: dict[str, Owned] = {}
chunks: dict[str, Owned] = {}
exports: dict[str, Owned] = {}
downloads: dict[str, bytes] = {}


def get_owned_value(me: CurrentCaller, table: dict[str, Owned], id: str) -> str:
    if id not in table or table[id].tenant != me.tenant:
        raise HTTPException(404)
    return table[id].value


@app.post("/documents")
async def upload(me: CurrentCaller, file: UploadFile) -> Any:
    id = str(uuid.uuid4())
    documents[id] = chunks[id] = Owned(me.tenant, (await file.read()).decode())
    return {"id": id}


@app.post("/retrieve")
async def retrieve(
    me: CurrentCaller, query: Annotated[str, Body()], top_k: Annotated[int, Body()]
) -> Any:
    texts = [chunk.value for chunk in chunks.values() if chunk.tenant == me.tenant]
    return {"chunks": sorted(texts, key=lambda text: count_missing_words(query, text))[:top_k]}


@app.get("/documents/{id}")
async def get_document(me: CurrentCaller, id: str) -> Response:
    return Response(get_owned_value(me, documents, id), media_type="text/plain")


@app.delete("/documents/{id}", status_code=204)
async def delete_document(me: CurrentCaller, id: str) -> None:
    get_owned_value(me, documents, id)
    del documents[id]
    if FAULT != "chunks-survive-delete":
        del chunks[id]


async def build_export(job: Owned) -> None:
    await asyncio.sleep(0.05)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for id, document in documents.items():
            if document.tenant == job.tenant or FAULT == "export-ignores-tenant":
                files.writestr(f"{id}.txt", document.value)
    downloads[job.value] = archive.getvalue()


@app.post("/exports", status_code=202)
async def start_export(me: CurrentCaller, background: BackgroundTasks) -> Any:
    id = str(uuid.uuid4())
    exports[id] = Owned(me.tenant, secrets.token_urlsafe())
    background.add_task(build_export, exports[id])
    return {"id": id}


@app.get("/exports/{id}")
async def get_export(me: CurrentCaller, id: str, request: Request) -> Any:
    signature = get_owned_value(me, exports, id)
    if signature not in downloads:
        return {"state": "running"}
    return {"state": "done", "url": f"{request.base_url}download?signature={signature}"}


@app.get("/download")
async def download(signature: str) -> Response:
    if signature not in downloads:
        raise HTTPException(403)
    return Response(downloads[signature], media_type="application/zip")
