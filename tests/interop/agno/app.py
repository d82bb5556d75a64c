"""Agno's AgentOS with one agent. USER_ISOLATION limits each user to their own data."""

import os

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.os import AgentOS
from agno.os.authz import Authorization

database = SqliteDb(db_file="agno.db")
assistant = Agent(
    id="assistant",
    model=OpenAILike(id="echo", api_key="unused", base_url=f"{os.environ['MODEL_URL']}/v1"),
    db=database,
    add_history_to_context=True,
    num_history_runs=50,
    add_memories_to_context=True,
    telemetry=False,
)
app = AgentOS(
    agents=[assistant],
    db=database,
    authorization=Authorization(
        verification_keys=[os.environ["TEST_SIGNING_KEY"]],
        algorithm="HS256",
        trust_token_scopes=True,
    ),
    user_isolation=bool(os.environ.get("USER_ISOLATION")),
    telemetry=False,
).get_app()
