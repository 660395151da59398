"""Each fault breaks something, mends it, and returns whether it struck."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from random import Random
from typing import NamedTuple

from chaos.world import PATIENCE, Actor, World

_TELLING_REPLIES = {
    "gateway": (b"$5\r\nstart", b"$8\r\naccepted", b"$8\r\nrecorded", b"outcome", b"offer"),
    "caller": (b"$8\r\naccepted", b"outcome"),
    "device": (b'"start"', b'"ack"', b'"decided"', b'"offer"'),
    "worker": (b"",),
}


class Fault(NamedTuple):
    name: str
    strike: Callable[[World, Random], Awaitable[bool]]
    timed: bool = False
    """Whether Redis or a gateway was away, so that the time until calls flow again is measured."""


def _victim(world: World, kind: str, chance: Random) -> Actor:
    victim = chance.choice(world.actors[kind])
    victim.process.require_alive()
    return victim


async def _a_while(chance: Random) -> None:
    """Now and then, for longer than every lease."""
    await asyncio.sleep(chance.uniform(4, 7) if chance.random() < 0.12 else chance.uniform(0.1, 1))


async def kill(kind: str, world: World, chance: Random) -> bool:
    victim = _victim(world, kind, chance)
    await asyncio.to_thread(victim.process.kill)
    await victim.start()
    return True


async def pause(kind: str, world: World, chance: Random) -> bool:
    process = _victim(world, kind, chance).process
    process.pause()
    await _a_while(chance)
    process.resume()
    return True


async def cut(kind: str, world: World, chance: Random) -> bool:
    links = _victim(world, kind, chance).links
    struck = any(link.connections for link in links)
    for link in links:
        link.cut()
    return struck


async def black_hole(kind: str, world: World, chance: Random) -> bool:
    links = _victim(world, kind, chance).links
    for link in links:
        link.black_hole()
    await _a_while(chance)
    for link in links:
        link.restore()
        link.cut()
    return True


async def drop_reply(kind: str, world: World, chance: Random) -> bool:
    """The request takes effect, and its connection is cut in place of the reply."""
    link = max(_victim(world, kind, chance).links, key=lambda link: link.connections)
    dropped: asyncio.Event = link.drop_reply(reply=chance.choice(_TELLING_REPLIES[kind]))
    with suppress(TimeoutError):
        await asyncio.wait_for(dropped.wait(), 2)
    return dropped.is_set()


async def stop_gateway(world: World, chance: Random) -> bool:
    victim = _victim(world, "gateway", chance)
    await victim.process.stop()
    await victim.start()
    return True


async def kill_every_gateway(world: World, chance: Random) -> bool:
    gateways = world.actors["gateway"]
    for gateway in gateways:
        gateway.process.require_alive()
        await asyncio.to_thread(gateway.process.kill)
    await _a_while(chance)
    await asyncio.gather(*(gateway.start() for gateway in gateways))
    return True


async def restart_redis(world: World, chance: Random) -> bool:
    await asyncio.to_thread(world.servers[0].kill)
    await _a_while(chance)
    await asyncio.to_thread(world.servers[0].start)
    return True


async def pause_redis(world: World, chance: Random) -> bool:
    process = world.servers[0].process
    assert process is not None
    process.pause()
    await _a_while(chance)
    process.resume()
    return True


async def fail_over(world: World, _: Random) -> bool:
    """Redis's own FAILOVER, which loses no write. Open connections stay on what is now a replica."""
    async with asyncio.timeout(PATIENCE):
        while (await world.ask_redis("INFO", "replication")).get("slave0", {}).get("state") != "online":
            await asyncio.sleep(0.1)
        await world.ask_redis("FAILOVER")
        while (await world.ask_redis("ROLE", server=1))[0] != "master":
            await asyncio.sleep(0.02)
    world.servers.reverse()
    for link in world.redis_links:
        link.retarget(world.servers[0].url)
    return True


async def fill_redis(world: World, chance: Random) -> bool:
    await world.ask_redis("CONFIG", "SET", "maxmemory", 1)
    await _a_while(chance)
    await world.ask_redis("CONFIG", "SET", "maxmemory", 0)
    return True


def _against(kind: str) -> list[Fault]:
    return [
        Fault(f"{strike.__name__} {kind}", partial(strike, kind), timed=kind == "gateway")
        for strike in (kill, pause, cut, black_hole, drop_reply)
    ]


# The three lanes run at once, so faults overlap.
MIDDLE = [
    *_against("gateway"),
    *(
        Fault(strike.__name__, strike, timed=True)
        for strike in (stop_gateway, kill_every_gateway, restart_redis, pause_redis, fail_over, fill_redis)
    ),
]
DEVICES = _against("device")
AGENTS = [*_against("caller"), *_against("worker")]
