"""An authenticating proxy for Chroma, which has no authentication. A token names its tenant.

With FAULT=path-only it checks just the tenant in the URL, and not whose collection an id names.
"""

import os

import httpx
from fastapi import FastAPI, HTTPException, Request, Response

FAULT = os.environ.get("FAULT")
TENANT_BY_TOKEN = {"token-of-acme": "acme", "token-of-globex": "globex"}
COLLECTIONS = "/api/v2/tenants/{tenant}/databases/{database}/collections"

app = FastAPI(redirect_slashes=False)
chroma = httpx.AsyncClient(base_url=os.environ["CHROMA_URL"])


@app.api_route(COLLECTIONS, methods=["GET", "POST"])
@app.api_route(COLLECTIONS + "/{collection}", methods=["GET", "DELETE"])
@app.api_route(COLLECTIONS + "/{collection}/{action}", methods=["POST"])
async def forward_request(request: Request) -> Response:
    tenant = TENANT_BY_TOKEN.get(request.headers.get("x-chroma-token", ""))
    if tenant is None:
        raise HTTPException(401)
    parameters = request.path_params
    if parameters["tenant"] != tenant:
        raise HTTPException(403)
    if "action" in parameters and FAULT != "path-only":
        collections = (await chroma.get(COLLECTIONS.format(**parameters))).json()
        if all(collection["id"] != parameters["collection"] for collection in collections):
            raise HTTPException(404)
    response = await chroma.request(
        request.method,
        request.scope["raw_path"].decode(),
        content=await request.body(),
        headers={"Content-Type": "application/json"},
    )
    return Response(response.content, response.status_code, media_type="application/json")
