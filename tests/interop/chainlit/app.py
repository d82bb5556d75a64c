"""A Chainlit application with password login, whose threads are stored in SQLite."""

import sqlite3

import chainlit as cl
from chainlit.data.sql_alchemy import SQLAlchemyDataLayer

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE users (id PRIMARY KEY, identifier UNIQUE, metadata, createdAt);
CREATE TABLE threads (id PRIMARY KEY, name, userId, userIdentifier, tags, metadata, createdAt);
CREATE TABLE steps (
    id PRIMARY KEY, threadId, parentId, name, type, input, output, metadata, tags, command,
    generation, language, indent, streaming, waitForAnswer, isError, showInput, defaultOpen,
    createdAt, start, end
);
CREATE TABLE elements (
    id PRIMARY KEY, threadId, forId, name, type, mime, url, chainlitKey, objectKey, display,
    size, page, language, props, autoPlay, playerConfig
);
CREATE TABLE feedbacks (id PRIMARY KEY, threadId, forId, value, comment);
"""
sqlite3.connect("threads.db").executescript(SCHEMA).connection.close()


@cl.data_layer
def create_data_layer() -> SQLAlchemyDataLayer:
    return SQLAlchemyDataLayer("sqlite+aiosqlite:///threads.db")


@cl.password_auth_callback
async def check_password(username: str, password: str) -> cl.User | None:
    return cl.User(identifier=username) if password == "test-password" else None


@cl.on_chat_resume
async def accept_resume(_thread: object) -> None:
    """Chainlit resumes a thread only if this hook exists."""


@cl.on_message
async def confirm_message(_message: cl.Message) -> None:
    await cl.Message("Noted.").send()
