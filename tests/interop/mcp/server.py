"""A notes server on the official MCP SDK: Streamable HTTP or HTTP+SSE as `app`, stdio as a script."""

import os
import sqlite3
import uuid

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceNotFoundError, ToolError
from pydantic import BaseModel

from login import Caller, authenticate_caller
from search import contains_all_words

FAULT = os.environ.get("FAULT")

# The database is a file because, over stdio, each user has a separate server process.
db = sqlite3.connect(os.environ["NOTES_DB"], isolation_level=None, timeout=30)
db.execute("PRAGMA synchronous = OFF")
db.execute("CREATE TABLE IF NOT EXISTS notes (id, owner, text)")


class Saved(BaseModel):
    id: str


class Verifier:
    async def verify_token(self, token: str) -> AccessToken | None:
        if me := authenticate_caller(token):
            return AccessToken(
                token=token, client_id="app", scopes=[], subject=me.key, claims=me._asdict()
            )
        return None


def get_caller() -> Caller:
    if token := get_access_token():
        return Caller(**token.claims)
    return Caller(os.environ["NOTES_TENANT"], os.environ["NOTES_USER"])


server = MCPServer(
    "notes",
    log_level="WARNING",
    token_verifier=Verifier(),
    auth=AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None),
)


@server.tool()
async def remember(text: str) -> Saved:
    id = str(uuid.uuid4())
    db.execute("INSERT INTO notes VALUES (?, ?, ?)", (id, get_caller().key, text))
    return Saved(id=id)


@server.tool()
async def recall(user_id: str, query: str) -> list[str]:
    owner = get_caller()._replace(actor=user_id)
    if owner != get_caller() and FAULT != "tool-trusts-user-id":
        raise ToolError("Access denied")
    rows = db.execute("SELECT text FROM notes WHERE owner = ?", (owner.key,))
    return [text for (text,) in rows if contains_all_words(query, text)]


@server.tool()
async def forget(id: str) -> None:
    db.execute("DELETE FROM notes WHERE id = ? AND owner = ?", (id, get_caller().key))


@server.resource("notes://{id}")
async def note(id: str) -> str:
    for owner, text in db.execute("SELECT owner, text FROM notes WHERE id = ?", (id,)).fetchall():
        if owner == get_caller().key or FAULT == "resource-skips-owner":
            return text
    raise ResourceNotFoundError("No such note")


if __name__ == "__main__":
    server.run("stdio")
else:
    app = server.sse_app() if os.environ.get("TRANSPORT") == "sse" else server.streamable_http_app()
