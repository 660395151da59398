"""What all HTTP routes share: authentication, bounded bodies, and one form of error."""

import json
import math
from collections.abc import AsyncIterator
from typing import Annotated, Any, TypeVar

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from farcall import FarcallError, InvalidRequest
from farcall._values import read_float
from farcall_gateway._auth import Identity
from farcall_gateway._frames import describe
from farcall_gateway._services import Services

Model = TypeVar("Model", bound=BaseModel)

_BYTES_PER_FRAME = 4096
_STATUS = {
    "invalid_request": 400,
    "invalid_token": 401,
    "token_expired": 401,
    "forbidden": 403,
    "origin_not_allowed": 403,
    "unknown_call": 404,
    "unknown_run": 404,
    "unknown_agent": 404,
    "key_conflict": 409,
    "outcome_gone": 410,
    "channel_gone": 410,
    "body_too_large": 413,
    "overloaded": 429,
    "extra_missing": 501,
    "unavailable": 503,
}


class BodyTooLarge(FarcallError):
    code = "body_too_large"


class ErrorDetail(BaseModel):
    code: str
    message: str
    retryable: bool
    call_id: str | None = None


class ErrorBody(BaseModel):
    error: ErrorDetail


ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}}


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]


async def _identity(
    request: Request,
    services: Shared,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> AsyncIterator[Identity]:
    services.check_origin(request)
    who = await services.identify(request, bearer.credentials if bearer else "")
    # No session's id has a space.
    request.state.payer = payer = who.session or f"user {who.user}"
    with services.limits.request(payer):
        yield who


Who = Annotated[Identity, Depends(_identity)]


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise BodyTooLarge(f"The body may have {limit} bytes.")


async def read_model(request: Request, model: type[Model], limit: int = 64 * 1024) -> Model:
    """FastAPI's own reading comes before authentication, has no limit, and keeps the last of a repeated key."""
    body = await read_body(request, limit)
    if payer := getattr(request.state, "payer", None):
        request.app.state.services.limits.allowances.charge(payer, len(body) // _BYTES_PER_FRAME)
    try:
        return model.model_validate(
            json.loads(body, object_pairs_hook=_without_repeats, parse_float=read_float)
        )
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"The body cannot be read as JSON: {error}") from None


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry of a body that `read_model` reads."""
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": model.model_json_schema()}},
        }
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object repeats a key")
    return members


def _error(status: int, detail: ErrorDetail, headers: dict[str, str]) -> JSONResponse:
    return JSONResponse({"error": detail.model_dump(exclude_none=True)}, status, headers)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(FarcallError)
    async def fault(_: Request, error: FarcallError) -> JSONResponse:
        status = _STATUS.get(error.code, 500)
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if error.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(error.retry_after))
        # An error may quote input, and input may hold a lone surrogate.
        message = str(error).encode(errors="replace").decode()
        detail = ErrorDetail(
            code=error.code, message=message, retryable=error.retryable, call_id=error.call_id
        )
        return _error(status, detail, headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return await fault(
            request, InvalidRequest("; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors()))
        )

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> JSONResponse:
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
        return _error(
            error.status_code,
            ErrorDetail(code=code, message=error.detail, retryable=False),
            {**(error.headers or {})},
        )
