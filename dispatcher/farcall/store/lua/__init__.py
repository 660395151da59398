"""The namespace's settings, and room for a large value."""

from collections.abc import Mapping
from typing import Literal, cast

import orjson

from farcall.store.scripts import Runner, Script

State = Literal["ready", "migrating", "newer"]

_CONFIGURE = Script(__name__, "configure")
_RESERVE_STAGED = Script(__name__, "reserve_staged")


async def configure(on: Runner, partition: int, settings: Mapping[str, int | str]) -> State:
    return cast(State, (await on.run(_CONFIGURE, partition, orjson.dumps(settings))).decode())


async def reserve_staged(on: Runner, partition: int, name: str, lifetime_ms: int) -> None:
    await on.run(_RESERVE_STAGED, partition, name, lifetime_ms)
