"""What a noisy session can do, through the public API and the wire protocol.

A refusal is counted, and followed by a moment's pause whatever wait it asks for.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count
from secrets import token_hex
from typing import Any

import httpx
import orjson
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from benchmarks.fairness import Setup
from farcall import Dispatcher, Overloaded, Unavailable

NAME = "noisy"
_PAUSE = 0.05
_LASTING = {"run_timeout": 600, "approval_timeout": 600}

Frame = dict[str, Any]


class Session:
    def __init__(self, setup: Setup, dispatcher: Dispatcher, tasks: asyncio.TaskGroup) -> None:
        self.setup, self.dispatcher, self.tasks = setup, dispatcher, tasks
        self.limits = dispatcher.settings
        self.counts: Counter[str] = Counter()
        headers = {"Authorization": f"Bearer {setup.token(NAME, scopes=['call'])}"}
        self._http = httpx.AsyncClient(base_url=setup.url, headers=headers, timeout=None, trust_env=False)

    async def refused(self, code: str) -> None:
        self.counts[code] += 1
        await asyncio.sleep(_PAUSE)

    async def attempt(self, work: Awaitable[Any]) -> Any:
        """What the dispatcher returns, or None if it refuses."""
        try:
            return await work
        except (Overloaded, Unavailable) as error:
            await self.refused(error.code)
            return None

    async def tabs(
        self, number: int, tools: Sequence[Frame] = ({"name": "echo"},), **options: Any
    ) -> "list[Tab]":
        """Connected clients. Other keywords are `Tab`'s."""
        tabs = [Tab(self, tools, **options) for _ in range(number)]
        for tab in tabs:
            await tab.connect()
        return tabs

    async def absent_device(self) -> None:
        """Leave the tools `absent` and `pay` remembered, so that calls to them wait."""
        [tab] = await self.tabs(1, [{"name": "absent"}, {"name": "pay"}])
        await tab.socket.close()
        while await self.dispatcher.clients(NAME):
            await asyncio.sleep(_PAUSE)

    async def submit(self, number: int, tool: str) -> list[str]:
        """Make calls that stay open. Returns the ids of those that were taken."""
        calls = (self.attempt(self.dispatcher.submit(NAME, tool, **_LASTING)) for _ in range(number))
        return list(filter(None, await asyncio.gather(*calls)))

    async def call(self, tool: str) -> None:
        if outcome := await self.attempt(self.dispatcher.call(NAME, tool)):
            self.counts[outcome.reason] += 1

    async def post(self, body: bytes) -> None:
        """A call over HTTP, so that the shared gateway judges it."""
        try:
            response = await self._http.post(f"/v1/sessions/{NAME}/calls", content=body)
        except httpx.TransportError:
            return await self.refused("disconnected")
        answer = orjson.loads(response.content)
        if response.is_error:
            return await self.refused(answer["error"]["code"])
        self.counts[answer.get("reason", "open")] += 1
        return None

    async def read(self, call_id: str) -> None:
        """An outcome over HTTP. It is not parsed, which would only take this machine's CPU from the others."""
        response = await self._http.get(f"/v1/sessions/{NAME}/calls/{call_id}")
        if response.is_error:
            return await self.refused(response.json()["error"]["code"])
        self.counts["read"] += 1
        return None

    async def script(self, code: str) -> None:
        if execution := await self.attempt(self.dispatcher.scripts.submit(NAME, code)):
            self.counts["submitted"] += 1
            if ended := await self.attempt(self.dispatcher.scripts.wait(NAME, execution)):
                self.counts[ended.status] += 1


class Tab:
    """A client that reads all that it is sent. With `result`, which is JSON, it answers retry-safe calls so."""

    socket: ClientConnection

    def __init__(
        self,
        session: Session,
        tools: Sequence[Frame],
        *,
        result: bytes | None = None,
        scopes: Sequence[str] = ("tools",),
        port: int | None = None,
    ) -> None:
        self.started: list[Frame] = []
        """The `call_id` and `claim` of each call that it has left running."""
        self.verdicts: asyncio.Queue[str] = asyncio.Queue()
        """Those of its results."""
        self.port = port or session.setup.ports[0]
        self._session, self._result, self._ids = session, result, count()
        self._answers: dict[int, asyncio.Future[Frame]] = {}
        token = session.setup.token(NAME, scopes=scopes)
        self._hello = orjson.dumps(
            {"type": "hello", "protocol": 1, "token": token, "instance": token_hex(16), "tools": tools}
        )

    async def connect(self) -> None:
        """Return once it is welcome."""
        while True:
            first = {"code": "disconnected"}
            with suppress(OSError, WebSocketException):
                url = f"ws://127.0.0.1:{self.port}/v1/connect"
                self.socket = await connect(
                    url, proxy=None, max_size=None, compression=None, ping_interval=None
                )
                await self.socket.send(self._hello, text=True)
                first, *_ = _frames(await self.socket.recv())
            if first.get("type") == "welcome":
                break
            await self._session.refused(first["code"])
        self._session.counts["welcome"] += 1
        self._session.counts.update(each["code"] for each in first["refused"])
        self.reading = self._session.tasks.create_task(self._read(self.socket))

    async def send(self, frame: Frame | list[Frame]) -> None:
        """Send it, or else connect again."""
        try:
            await self.socket.send(orjson.dumps(frame), text=True)
        except WebSocketException:
            await self.connect()

    async def ask(self, frame: Frame) -> None:
        """Send a request, and wait for its answer or for the connection's end."""
        answer = self._answers[number := next(self._ids)] = asyncio.get_running_loop().create_future()
        reading = self.reading
        await self.send(frame | {"id": number})
        await asyncio.wait([answer, reading], return_when=asyncio.FIRST_COMPLETED)
        del self._answers[number]
        if not answer.done() or answer.result()["type"] == "error":
            await self._session.refused(answer.result()["code"] if answer.done() else "disconnected")
        else:
            refusals = {each["code"] for each in answer.result().get("refused", ())}
            self._session.counts.update(refusals or [answer.result()["type"]])

    async def _read(self, socket: ClientConnection) -> None:
        with suppress(WebSocketException):
            async for message in socket:
                for frame in _frames(message):
                    if answer := self._answers.get(frame.get("id")):
                        answer.set_result(frame)
                    elif frame["type"] == "ack":
                        self.verdicts.put_nowait(frame["verdict"])
                    elif frame["type"] == "start":
                        await self._start(socket, {name: frame[name] for name in ("call_id", "claim")})

    async def _start(self, socket: ClientConnection, names: Frame) -> None:
        if self._result is None:
            self.started.append(names)
        else:
            result = {"type": "result", "result": orjson.Fragment(self._result)}
            await socket.send(orjson.dumps(result | names), text=True)


def _frames(message: str | bytes) -> list[Frame]:
    frames = orjson.loads(message)
    return frames if isinstance(frames, list) else [frames]


def for_ever(*steps: Callable[[], Awaitable[Any]]) -> Callable[[], Awaitable[Any]]:
    """A play in which each step is repeated, all at the same time."""

    async def repeat(step: Callable[[], Awaitable[Any]]) -> None:
        while True:
            await step()
            await asyncio.sleep(0)

    async def play() -> None:
        await asyncio.gather(*map(repeat, steps))

    return play
