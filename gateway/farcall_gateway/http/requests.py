"""What all HTTP routes share: authentication and bounded bodies."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from farcall import FarcallError, InvalidRequest
from farcall.backend.support import has_more_values, most_values, read_float
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.identity import Identity, payer
from farcall_gateway.connection.frames import describe

Model = TypeVar("Model", bound=BaseModel)
Parsed = TypeVar("Parsed")

UNBUFFERED = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}
"""The headers that have a proxy pass a stream on as it comes."""

_BYTES_PER_FRAME = 4096
_PARSED_IN_PLACE_BYTES = 16 * 1024


class StrictBody(BaseModel):
    """A request's body. An unknown field is refused, and so is a value of another type."""

    model_config = ConfigDict(extra="forbid", strict=True)


class BodyTooLarge(FarcallError):
    code = "body_too_large"


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Unbound = Annotated[Services, Depends(_services)]
"""For what comes before authentication, or needs none."""
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _access(request: Request, services: Unbound, bearer: Bearer) -> AsyncIterator[Access]:
    with closing(await services.open_access(request, bearer.credentials if bearer else "")) as access:
        await access.verify()
        request.state.access = access
        with services.limits.request(payer(access.identity)):
            yield access


Admitted = Annotated[Access, Depends(_access)]
"""The request's access, open until the response ends. A route that waits must stop when `ended` resolves."""


async def _bound(services: Unbound, access: Admitted) -> Services:
    return services.of(access.identity.tenant)


Shared = Annotated[Services, Depends(_bound)]
"""Bound to the token's tenant."""


async def _identity(request: Request, access: Admitted) -> AsyncIterator[Identity]:
    yield access.identity
    # Access may have ended during a slow read. Other methods have had their effect, which a 401 would hide.
    if request.method == "GET":
        await access.verify()


Who = Annotated[Identity, Depends(_identity, scope="function")]


def call_body_bytes(services: Services) -> int:
    """Room for arguments of the largest size, with escapes and white space."""
    return 4 * services.settings.argument_bytes + 64 * 1024


def call_body_values(services: Services) -> int:
    """Room for arguments somewhat past their limit, which then make an `invalid` call and not an error."""
    return 2 * most_values(services.settings.argument_bytes)


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    break
            else:
                return bytes(body)
        except ClientDisconnect:  # Unhandled, it would put a traceback in the log, with no token needed.
            raise InvalidRequest("The connection closed inside the body.") from None
    raise BodyTooLarge(f"The body may have {limit} bytes.")


async def hang_up(receive: Receive) -> None:
    """Return once the client has closed the request."""
    while (await receive())["type"] != "http.disconnect":
        pass


async def parse_body(
    services: Services, who: Identity, parse: Callable[[bytes], Parsed], body: bytes, values: int
) -> Parsed:
    """Parse JSON of at most `values` values: in a thread, and at the sender's cost, if it is long."""
    if len(body) <= _PARSED_IN_PLACE_BYTES:
        return parse(body)

    def count_and_parse() -> Parsed:
        if has_more_values(body, values):
            raise BodyTooLarge(f"The body may have {values} values.")
        return parse(body)

    return await services.limits.allowances.aside(payer(who), count_and_parse)


async def read_model(request: Request, model: type[Model], limit: int = 64 * 1024, values: int = 0) -> Model:
    """Parse the body. FastAPI's parsing precedes authentication, has no size limit, and accepts repeated keys."""
    body = await read_body(request, limit)
    access: Access = request.state.access
    services: Services = request.app.state.services
    who = access.identity
    services.limits.allowances.charge(payer(who), len(body) // _BYTES_PER_FRAME)
    try:
        return await parse_body(services, who, partial(_parse, model), body, values or most_values(limit))
    finally:
        await access.verify()  # Access may have ended while the body was arriving, or waiting for a thread.


def _parse(model: type[Model], body: bytes) -> Model:
    try:
        text = body.decode("utf-8-sig", "surrogatepass")  # Not UTF-16, in which values would be miscounted.
        return model.model_validate(
            json.loads(text, object_pairs_hook=_without_repeats, parse_float=read_float)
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
