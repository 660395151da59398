"""Sessions with the most clients, tools, calls or scripts."""

import asyncio
import os
import signal
from functools import partial
from secrets import token_hex
from typing import Any

import orjson

from benchmarks.fairness.scenes.scene import ECHO, MARGIN, Play, scene
from benchmarks.fairness.session import NAME, Frame, Session, Tab, for_ever


def _most_tools(session: Session, **members: Any) -> list[Frame]:
    """With `echo`, `absent` and `pay`, as many as a session may have."""
    return [{"name": f"tool_{n}", **members} for n in range(session.limits.session_tools - 3)]


@scene("no noise")
async def _nothing(session: Session) -> Play:
    return for_ever()


# Clients times calls.


@scene("a gateway stops under 60 tabs", spare_gateway=True)
async def _gateway_stops(session: Session) -> Play:
    """With 900 calls queued. The quiet session is on the gateway to which they all move."""
    await session.absent_device()
    tabs = await session.tabs(60, port=session.setup.ports[1])
    await session.submit(900, "absent")

    async def move(tab: Tab) -> None:
        await tab.reading
        tab.port = session.setup.ports[0]
        await tab.connect()

    async def play() -> None:
        assert session.setup.spare_pid
        os.kill(session.setup.spare_pid, signal.SIGTERM)
        await asyncio.gather(*map(move, tabs))

    return play


@scene("60 tabs keep reconnecting")
async def _reconnecting(session: Session) -> Play:
    """With 900 calls queued."""
    await session.absent_device()
    tabs = await session.tabs(60)
    await session.submit(900, "absent")

    async def reconnect(tab: Tab) -> None:
        tab.socket.transport.abort()
        await tab.connect()

    return for_ever(*(partial(reconnect, tab) for tab in tabs))


@scene("10 tabs keep declaring")
async def _declaring(session: Session) -> Play:
    """With 200 calls queued."""
    await session.absent_device()
    tabs = await session.tabs(10)
    await session.submit(200, "absent")

    async def declare(tab: Tab) -> None:
        await tab.ask({"type": "declare", "add": [{"name": "echo", "description": token_hex(8)}]})

    return for_ever(*(partial(declare, tab) for tab in tabs))


@scene("60 tabs see 900 approvals")
async def _approvals(session: Session) -> Play:
    """They are opened and withdrawn, again and again."""
    await session.absent_device()
    await session.tabs(60, scopes=["tools", "approve"])

    async def open_and_withdraw() -> None:
        calls = await session.submit(900, "pay")
        session.counts["asked"] += len(calls)
        await asyncio.gather(*(session.attempt(session.dispatcher.cancel(each)) for each in calls))

    return for_ever(open_and_withdraw)


# Clients times tools.


@scene("60 full tabs keep changing")
async def _changing(session: Session) -> Play:
    """Each has all the tools that it may. Every change of context outdates what the gateway knows of them."""
    tabs = await session.tabs(60, [ECHO, *_most_tools(session)], result=b"1")

    async def change_and_call(tab: Tab) -> None:
        context = {"page": token_hex((session.limits.context_bytes - MARGIN) // 2)}
        await tab.send([{"type": "context", "context": context}, {"type": "focus"}])
        await session.post(b'{"tool":"echo"}')

    return for_ever(*(partial(change_and_call, tab) for tab in tabs[:10]))


@scene("the largest declarations")
async def _declarations(session: Session) -> Play:
    """Each time, every schema is new."""
    tabs, tools = await session.tabs(4), _most_tools(session)
    width = (session.limits.declaration_bytes // len(tools) - 200) // len('"p000":{"type":"string"},')
    properties = orjson.Fragment(orjson.dumps({f"p{n:03}": {"type": "string"} for n in range(width)}))

    async def declare(tab: Tab) -> None:
        schemas = ({"type": "object", "title": token_hex(8), "properties": properties} for _ in tools)
        await tab.ask({"type": "declare", "add": [each | {"input_schema": next(schemas)} for each in tools]})

    return for_ever(*(partial(declare, tab) for tab in tabs))


# Rate.


@scene("900 calls at once")
async def _calls(session: Session) -> Play:
    """Each is followed by another, and has a result of 15 KB."""
    await session.tabs(1, [ECHO], result=orjson.dumps("x" * 15_000))
    return for_ever(*[partial(session.call, "echo")] * 900)


@scene("900 calls report progress")
async def _progress(session: Session) -> Play:
    [tab] = await session.tabs(1, [ECHO])
    calls = await session.submit(900, "echo")
    while len(tab.started) < len(calls):
        await asyncio.sleep(0.01)

    async def report() -> None:
        await tab.send([{"type": "progress", "message": "x" * 2000} | each for each in tab.started[:900]])
        session.counts["reports"] += len(calls)

    return for_ever(report)


@scene("1,000 resources under a condition")
async def _resources(session: Session) -> Play:
    """The condition also reads the arguments, which have 20,000 small objects."""
    await session.tabs(1, [{"name": "send"}, ECHO], result=b"1")
    arguments = {"to": [f"{n}@example.test" for n in range(1000)], "rows": [{"n": 1}] * 20_000}
    body = orjson.dumps({"tool": "send", "arguments": arguments, "wait": 0, "run_timeout": 1})
    return for_ever(*[partial(session.post, body)] * 4)


# Scripts.


@scene("spinning scripts, beside scripts", worker=True, quiet_scripts=True)
@scene("spinning scripts", worker=True)
async def _spinning(session: Session) -> Play:
    return for_ever(*[partial(session.script, "while (true) {}")] * 100)


@scene("long scripts, beside scripts", worker=True, quiet_scripts=True)
async def _long_scripts(session: Session) -> Play:
    """Each makes all the calls that it may, in a row."""
    await session.tabs(1, [ECHO], result=b"1")
    code = f"for (let n = 0; n < {session.limits.script_calls}; n++) await api.client.echo({{ n }})"
    return for_ever(*[partial(session.script, code)] * 8)


# Ending.


@scene("erasing a full session", worker=True)
async def _erasing(session: Session) -> Play:
    """It is at its limits of clients, tools, open calls, runs and scripts. Half of the calls wait for approval."""
    limits, dispatcher = session.limits, session.dispatcher
    sleep = "await new Promise((wake) => setTimeout(wake, 600000))"
    for _ in range(100):
        await session.attempt(dispatcher.scripts.submit(NAME, sleep))
    for _ in range(limits.open_runs):
        await session.attempt(dispatcher.chat.send(NAME, "x" * (limits.chat_bytes - MARGIN), user=NAME))
    await session.absent_device()
    await session.tabs(limits.session_clients, _most_tools(session), scopes=["tools", "approve", "chat"])
    for tool in ("absent", "pay"):
        await session.submit(limits.open_calls // 2, tool)

    async def play() -> None:
        session.counts["begun"] += 1
        if (erased := await session.attempt(dispatcher.erase(NAME))) is not None:
            session.counts["outcomes erased"] += erased

    return play
