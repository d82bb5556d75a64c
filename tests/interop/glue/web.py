"""The shared authentication as a FastAPI dependency."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request

from login import Caller, authenticate_caller


async def require_caller(request: Request) -> Caller:
    if me := authenticate_caller(request.headers.get("authorization")):
        return me
    raise HTTPException(401)


CurrentCaller = Annotated[Caller, Depends(require_caller)]
