"""Middleware for `vllm serve`. Its own key leaves open the routes that replace weights and call into workers."""

import os
import secrets
from typing import Any


async def require_key(request: Any, call_next: Any) -> Any:
    from starlette.responses import JSONResponse

    given, expected = request.headers.get("authorization", ""), f"Bearer {os.environ['VLLM_API_KEY']}"
    if not secrets.compare_digest(given.encode(), expected.encode()):
        return JSONResponse({"error": "Unauthorized"}, 401)
    return await call_next(request)
