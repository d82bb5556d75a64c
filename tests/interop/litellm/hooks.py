"""A login, a model that recalls each user's earlier messages, and a cache namespace per user."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from fastapi import HTTPException, Request
from litellm import CustomLLM, ModelResponse
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth

from search import count_missing_words

USERS = {f"sk-test-{name}": name for name in ("alice", "bob", "carol")}
MAX_RECALLED_MESSAGES = 12

messages: defaultdict[str, set[str]] = defaultdict(set)


async def authenticate(request: Request, api_key: str) -> UserAPIKeyAuth:
    if api_key not in USERS:
        raise HTTPException(401)
    return UserAPIKeyAuth(api_key=api_key, user_id=USERS[api_key])


class Assistant(CustomLLM):
    def build_reply(self, call: dict[str, Any]) -> str:
        history = messages[call["litellm_params"]["metadata"]["user_api_key_user_id"]]
        message = call["messages"][-1]["content"]
        ranked = sorted(history, key=lambda earlier: count_missing_words(message, earlier))
        history.add(message)
        return "You told me: " + " ".join(ranked[:MAX_RECALLED_MESSAGES])

    async def acompletion(self, **call: Any) -> ModelResponse:
        return ModelResponse(choices=[{"message": {"content": self.build_reply(call)}}])

    async def astreaming(self, **call: Any) -> AsyncIterator[dict[str, Any]]:
        text = self.build_reply(call)
        for start in range(0, len(text), 100):
            is_last = start + 100 >= len(text)
            yield {
                "text": text[start : start + 100],
                "is_finished": is_last,
                "finish_reason": "stop" if is_last else "",
                "usage": None,
            }


class CachePerUser(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict: Any, data: Any, **_: Any) -> Any:
        if os.environ.get("CACHE_PER_USER"):
            data["cache"] = {"namespace": user_api_key_dict.user_id}
        return data


assistant = Assistant()
cache_per_user = CachePerUser()
