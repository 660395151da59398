"""Sessions that send and read the largest values."""

import asyncio
from base64 import b64encode
from functools import partial
from secrets import token_hex

import orjson

from benchmarks.fairness.scenes.scene import ECHO, MARGIN, Play, scene
from benchmarks.fairness.session import NAME, Session, for_ever
from farcall import Attachment
from farcall.backend.support import most_values


def _empty_lists(size: int) -> bytes:
    """JSON that is as costly to parse as a limit of `size` bytes allows. An empty list counts as two values."""
    lists = b"[]," * ((most_values(size) - MARGIN) // 2)
    return b'{"all":[%b[]],"text":"%b"}' % (lists, b"x" * (size - MARGIN - len(lists)))


@scene("the largest results")
async def _results(session: Session) -> Play:
    """Of empty lists. Nobody reads them: parsing them here would only take this machine's CPU from the others."""
    [tab] = await session.tabs(1, [ECHO], result=_empty_lists(session.limits.result_bytes))

    async def call() -> None:
        for _ in await session.submit(1, "echo"):
            session.counts[await tab.verdicts.get()] += 1

    return for_ever(*[call] * 4)


@scene("the largest results, late")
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


@scene("the largest outcome, read again and again")
async def _outcome(session: Session) -> Play:
    [tab] = await session.tabs(1, [ECHO], result=_empty_lists(session.limits.result_bytes))
    [call_id] = await session.submit(1, "echo")
    await tab.verdicts.get()
    return for_ever(*[partial(session.read, call_id)] * 4)


@scene("an agent gets the largest results", agent=True)
async def _agent(session: Session) -> Play:
    """Four in each step."""
    await session.tabs(1, [ECHO], result=orjson.dumps("x" * (session.limits.result_bytes - MARGIN)))
    chat = session.dispatcher.chat

    async def ask() -> None:
        if run_id := await session.attempt(chat.send(NAME, "Go.", user=NAME)):
            session.counts[(await chat.wait(NAME, run_id)).state] += 1

    await ask()  # The worker may still be starting.
    return for_ever(ask)


@scene("a script gets the largest results", worker=True)
async def _script(session: Session) -> Play:
    await session.tabs(1, [ECHO], result=orjson.dumps("x" * (session.limits.result_bytes - MARGIN)))
    return for_ever(partial(session.script, "await Promise.all([1, 2].map(() => api.client.echo({})))"))


@scene("the largest files")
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


@scene("reloading under the most arguments")
async def _open_arguments(session: Session) -> Play:
    """Each connection is sent all the session's open calls again."""
    [tab], limits = await session.tabs(1, [ECHO]), session.limits
    arguments = {"text": "x" * (limits.argument_bytes - MARGIN)}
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


@scene("the largest arguments")
async def _arguments(session: Session) -> Play:
    await session.tabs(1, [ECHO], result=b"1")
    body = b'{"tool":"echo","arguments":%b}' % _empty_lists(session.limits.argument_bytes)
    return for_ever(*[partial(session.post, body)] * 4)


@scene("the largest messages")
async def _messages(session: Session) -> Play:
    """Each cancels the last one's run, and ten tabs follow the chat."""
    tabs = await session.tabs(10, scopes=["tools", "chat"])
    for tab in tabs:
        await tab.ask({"type": "follow_chat"})
    text = "x" * (session.limits.chat_bytes - MARGIN)
    message = {"type": "send_message", "text": text, "context": {"page": text}, "interrupt": True}
    return for_ever(*(partial(tab.ask, message) for tab in tabs[:4]))
