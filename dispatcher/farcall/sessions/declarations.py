"""Checks the tools that a client declares, without holding up the other clients of the process."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from typing import Any

import orjson

from farcall.base.allowance import Allowances
from farcall.base.cache import cached
from farcall.base.errors import InvalidTool
from farcall.base.stopwatch import Stopwatch
from farcall.model.tools import ToolDeclaration
from farcall.schemas.compiling import check_declaration

Checked = tuple[str, bytes]
"""A declaration's fingerprint and stored form."""

PARSED_BYTES = 8
"""About what a byte of JSON takes once it is parsed."""
_LARGE_BYTES = 8192
_TURN_SECONDS = 0.002


def _size(declaration: bytes) -> int:
    return PARSED_BYTES * len(declaration) + 1000


@cached(32 * 1024 * 1024, _size)
def read_declaration(stored: bytes) -> ToolDeclaration:
    return ToolDeclaration.model_validate_json(stored)


@cached(32 * 1024 * 1024, _size)
def _check(declared: bytes) -> Checked:
    declaration = check_declaration(orjson.loads(declared))
    # The fingerprint leaves out the description, so that rewording a tool does not strand its open calls. It also
    # leaves out defaults, so that a field added by a later release does not change it.
    stated = declaration.model_dump(exclude={"description"}, exclude_defaults=True)
    defining = orjson.dumps(stated, option=orjson.OPT_SORT_KEYS)
    return sha256(defining).hexdigest()[:24], declaration.model_dump_json(exclude_defaults=True).encode()


async def check_tools(
    tools: Sequence[dict[str, Any]], session: str, allowances: Allowances
) -> list[Checked | str]:
    """Each tool as it is stored, or what is wrong with it."""
    async with allowances.declaring.of(session):
        return await _check_in_turns(tools, session, allowances)


async def _check_in_turns(
    tools: Sequence[dict[str, Any]], session: str, allowances: Allowances
) -> list[Checked | str]:
    checked: list[Checked | str] = []
    turn = Stopwatch()
    for raw in tools:
        large = False
        try:
            with turn:
                declared = orjson.dumps(raw)
                large = len(declared) > _LARGE_BYTES
                if not large:
                    checked.append(_check(declared))
            if large:
                checked.append(await allowances.aside(session, partial(_check, declared)))
        except (InvalidTool, orjson.JSONEncodeError) as error:
            checked.append(str(error))
        if large or turn.seconds > _TURN_SECONDS:
            allowances.charge_time(session, turn)
            await allowances.rest(session, turn.seconds)
            await allowances.pause(session)
            turn = Stopwatch()
    allowances.charge_time(session, turn)
    return checked
