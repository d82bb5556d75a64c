"""Authentication for the test servers: an HS256 token that names a tenant and an actor."""

import hashlib
import json
import os
from typing import NamedTuple

import jwt


class Caller(NamedTuple):
    tenant: str
    actor: str

    @property
    def key(self) -> str:
        """A digest of both ids, which is a safe storage key for any characters in them."""
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()


def authenticate_caller(authorization: str | None) -> Caller | None:
    token = (authorization or "").removeprefix("Bearer ")
    try:
        claims = jwt.decode(token, os.environ["TEST_SIGNING_KEY"], ["HS256"], audience="agent")
    except jwt.InvalidTokenError:
        return None
    return Caller(claims.get("tenant", ""), claims["sub"])
