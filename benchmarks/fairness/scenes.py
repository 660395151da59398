"""The worst sessions that we know of within the default limits.

A scene prepares, which is not timed, and returns its play. The play goes on until it ends, or the trial does.
"""

import asyncio
import os
import signal
from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from benchmarks.fairness import more_scenes
from benchmarks.fairness.session import NAME, Frame, Session, Tab, for_ever
from farcall import Attachment
from farcall.backend.support import most_values

Play = Callable[[], Awaitable[Any]]
Prepare = Callable[[Session], Awaitable[Play]]


class Scene(NamedTuple):
    prepare: Prepare
    spare_gateway: bool = False
    worker: bool = False
    webhooks: bool = False
    agent: bool = False
    quiet_scripts: bool = False
    """Whether the quiet session runs scripts, in place of calls."""


SCENES: dict[str, Scene] = {}
_ECHO = {"name": "echo", "retry_safe": True}
_MARGIN = 1024
"""Bytes, and values, by which the largest values stay under their limits."""


def _scene(name: str, **needs: bool) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        SCENES[name] = Scene(prepare, **needs)
        return prepare

    return register


def _empty_lists(size: int) -> bytes:
    """JSON that is as costly to parse as a limit of `size` bytes allows. An empty list counts as two values."""
    lists = b"[]," * ((most_values(size) - _MARGIN) // 2)
    return b'{"all":[%b[]],"text":"%b"}' % (lists, b"x" * (size - _MARGIN - len(lists)))


def _most_tools(session: Session, **members: Any) -> list[Frame]:
    """With `echo`, `absent` and `pay`, as many as a session may have."""
    return [{"name": f"tool_{n}", **members} for n in range(session.limits.session_tools - 3)]


@_scene("no noise")
async def _nothing(session: Session) -> Play:
    return for_ever()


# Clients times calls.


@_scene("a gateway stops under 60 tabs", spare_gateway=True)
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


@_scene("60 tabs keep reconnecting")
async def _reconnecting(session: Session) -> Play:
    """With 900 calls queued."""
    await session.absent_device()
    tabs = await session.tabs(60)
    await session.submit(900, "absent")

    async def reconnect(tab: Tab) -> None:
        tab.socket.transport.abort()
        await tab.connect()

    return for_ever(*(partial(reconnect, tab) for tab in tabs))


@_scene("10 tabs keep declaring")
async def _declaring(session: Session) -> Play:
    """With 200 calls queued."""
    await session.absent_device()
    tabs = await session.tabs(10)
    await session.submit(200, "absent")

    async def declare(tab: Tab) -> None:
        await tab.ask({"type": "declare", "add": [{"name": "echo", "description": token_hex(8)}]})

    return for_ever(*(partial(declare, tab) for tab in tabs))


@_scene("60 tabs see 900 approvals")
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


@_scene("60 full tabs keep changing")
async def _changing(session: Session) -> Play:
    """Each has all the tools that it may. Every change of context outdates what the gateway knows of them."""
    tabs = await session.tabs(60, [_ECHO, *_most_tools(session)], result=b"1")

    async def change_and_call(tab: Tab) -> None:
        context = {"page": token_hex((session.limits.context_bytes - _MARGIN) // 2)}
        await tab.send([{"type": "context", "context": context}, {"type": "focus"}])
        await session.post(b'{"tool":"echo"}')

    return for_ever(*(partial(change_and_call, tab) for tab in tabs[:10]))


@_scene("the largest declarations")
async def _declarations(session: Session) -> Play:
    """Each time, every schema is new."""
    tabs, tools = await session.tabs(4), _most_tools(session)
    width = (session.limits.declaration_bytes // len(tools) - 200) // len('"p000":{"type":"string"},')
    properties = orjson.Fragment(orjson.dumps({f"p{n:03}": {"type": "string"} for n in range(width)}))

    async def declare(tab: Tab) -> None:
        schemas = ({"type": "object", "title": token_hex(8), "properties": properties} for _ in tools)
        await tab.ask({"type": "declare", "add": [each | {"input_schema": next(schemas)} for each in tools]})

    return for_ever(*(partial(declare, tab) for tab in tabs))


# Size and rate.


@_scene("the largest results")
async def _results(session: Session) -> Play:
    """Of empty lists. Nobody reads them: parsing them here would only take this machine's CPU from the others."""
    [tab] = await session.tabs(1, [_ECHO], result=_empty_lists(session.limits.result_bytes))

    async def call() -> None:
        for _ in await session.submit(1, "echo"):
            session.counts[await tab.verdicts.get()] += 1

    return for_ever(*[call] * 4)


@_scene("the largest results, late")
async def _late_results(session: Session) -> Play:
    [tab] = await session.tabs(1)
    result = orjson.Fragment(_empty_lists(session.limits.result_bytes))

    async def call() -> None:
        for call_id in await session.submit(1, "echo"):
            names = {"call_id": call_id, "claim": token_hex(16)}
            await tab.send({"type": "claim"} | names)
            while names not in tab.started:
                await asyncio.sleep(0.01)
            for frame in ({"type": "interrupted"}, {"type": "result", "result": result}):
                await tab.send(frame | names)
                session.counts[await tab.verdicts.get()] += 1

    return for_ever(call)


@_scene("the largest outcome, read again and again")
async def _outcome(session: Session) -> Play:
    [tab] = await session.tabs(1, [_ECHO], result=_empty_lists(session.limits.result_bytes))
    [call_id] = await session.submit(1, "echo")
    await tab.verdicts.get()
    return for_ever(*[partial(session.read, call_id)] * 4)


@_scene("an agent gets the largest results", agent=True)
async def _agent(session: Session) -> Play:
    """Four in each step."""
    await session.tabs(1, [_ECHO], result=orjson.dumps("x" * (session.limits.result_bytes - _MARGIN)))
    chat = session.dispatcher.chat

    async def ask() -> None:
        if run_id := await session.attempt(chat.send(NAME, "Go.", user=NAME)):
            session.counts[(await chat.wait(NAME, run_id)).state] += 1

    await ask()  # The worker may still be starting.
    return for_ever(ask)


@_scene("a script gets the largest results", worker=True)
async def _script(session: Session) -> Play:
    await session.tabs(1, [_ECHO], result=orjson.dumps("x" * (session.limits.result_bytes - _MARGIN)))
    return for_ever(partial(session.script, "await Promise.all([1, 2].map(() => api.client.echo({})))"))


@_scene("the largest files")
async def _files(session: Session) -> Play:
    """One tab keeps sending them, and four keep reading one."""
    sender, *readers = await session.tabs(5, scopes=["tools", "chat"])
    data, chat = b"x" * session.limits.result_bytes, session.dispatcher.chat
    await chat.send(NAME, "", user=NAME, files=[Attachment(data, "text/plain")])
    [message] = (await chat.messages(NAME)).messages
    file = {"media_type": "text/plain", "data": b64encode(data).decode()}
    send = partial(sender.ask, {"type": "send_message", "text": "", "files": [file]})
    read = {"type": "read_file", "file_id": message.parts[0].model_dump()["id"]}
    return for_ever(send, *(partial(tab.ask, read) for tab in readers))


@_scene("reloading under the most arguments")
async def _open_arguments(session: Session) -> Play:
    """Each connection is sent all the session's open calls again."""
    [tab], limits = await session.tabs(1, [_ECHO]), session.limits
    arguments = {"text": "x" * (limits.argument_bytes - _MARGIN)}
    calls = limits.open_bytes // limits.argument_bytes - 1
    for _ in range(calls):
        await session.dispatcher.submit(NAME, "echo", arguments, run_timeout=600)

    async def reload() -> None:
        while len(tab.started) < calls and not tab.reading.done():
            await asyncio.sleep(0.01)
        session.counts["started"] += len(tab.started)
        tab.started.clear()
        tab.socket.transport.abort()
        await tab.connect()

    return for_ever(reload)


@_scene("the largest arguments")
async def _arguments(session: Session) -> Play:
    await session.tabs(1, [_ECHO], result=b"1")
    body = b'{"tool":"echo","arguments":%b}' % _empty_lists(session.limits.argument_bytes)
    return for_ever(*[partial(session.post, body)] * 4)


@_scene("the largest messages")
async def _messages(session: Session) -> Play:
    """Each cancels the last one's run, and ten tabs follow the chat."""
    tabs = await session.tabs(10, scopes=["tools", "chat"])
    for tab in tabs:
        await tab.ask({"type": "follow_chat"})
    text = "x" * (session.limits.chat_bytes - _MARGIN)
    message = {"type": "send_message", "text": text, "context": {"page": text}, "interrupt": True}
    return for_ever(*(partial(tab.ask, message) for tab in tabs[:4]))


@_scene("900 calls at once")
async def _calls(session: Session) -> Play:
    """Each is followed by another, and has a result of 15 KB."""
    await session.tabs(1, [_ECHO], result=orjson.dumps("x" * 15_000))
    return for_ever(*[partial(session.call, "echo")] * 900)


@_scene("900 calls report progress")
async def _progress(session: Session) -> Play:
    [tab] = await session.tabs(1, [_ECHO])
    calls = await session.submit(900, "echo")
    while len(tab.started) < len(calls):
        await asyncio.sleep(0.01)

    async def report() -> None:
        await tab.send([{"type": "progress", "message": "x" * 2000} | each for each in tab.started[:900]])
        session.counts["reports"] += len(calls)

    return for_ever(report)


@_scene("1,000 resources under a condition")
async def _resources(session: Session) -> Play:
    """The condition also reads the arguments, which have 20,000 small objects."""
    await session.tabs(1, [{"name": "send"}, _ECHO], result=b"1")
    arguments = {"to": [f"{n}@example.test" for n in range(1000)], "rows": [{"n": 1}] * 20_000}
    body = orjson.dumps({"tool": "send", "arguments": arguments, "wait": 0, "run_timeout": 1})
    return for_ever(*[partial(session.post, body)] * 4)


# Scripts.


@_scene("spinning scripts, beside scripts", worker=True, quiet_scripts=True)
@_scene("spinning scripts", worker=True)
async def _spinning(session: Session) -> Play:
    return for_ever(*[partial(session.script, "while (true) {}")] * 100)


@_scene("long scripts, beside scripts", worker=True, quiet_scripts=True)
async def _long_scripts(session: Session) -> Play:
    """Each makes all the calls that it may, in a row."""
    await session.tabs(1, [_ECHO], result=b"1")
    code = f"for (let n = 0; n < {session.limits.script_calls}; n++) await api.client.echo({{ n }})"
    return for_ever(*[partial(session.script, code)] * 8)


# Tenants, runs and webhooks.

SCENES["a tenant with the costliest policy"] = Scene(more_scenes.costly_policy)
SCENES["cancelling full runs"] = Scene(more_scenes.cancelled_runs)
SCENES["a burst of webhooks"] = Scene(more_scenes.webhook_burst, webhooks=True)


# Ending.


@_scene("erasing a full session", worker=True)
async def _erasing(session: Session) -> Play:
    """It is at its limits of clients, tools, open calls, runs and scripts. Half of the calls wait for approval."""
    limits, dispatcher = session.limits, session.dispatcher
    sleep = "await new Promise((wake) => setTimeout(wake, 600000))"
    for _ in range(100):
        await session.attempt(dispatcher.scripts.submit(NAME, sleep))
    for _ in range(limits.open_runs):
        await session.attempt(dispatcher.chat.send(NAME, "x" * (limits.chat_bytes - _MARGIN), user=NAME))
    await session.absent_device()
    await session.tabs(limits.session_clients, _most_tools(session), scopes=["tools", "approve", "chat"])
    for tool in ("absent", "pay"):
        await session.submit(limits.open_calls // 2, tool)

    async def play() -> None:
        session.counts["begun"] += 1
        if (erased := await session.attempt(dispatcher.erase(NAME))) is not None:
            session.counts["outcomes erased"] += erased

    return play
