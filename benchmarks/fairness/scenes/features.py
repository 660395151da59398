"""Sessions that make the most of a tenant's policy, of runs, or of webhooks."""

import asyncio
import random
import re
from contextlib import closing, suppress
from functools import partial
from typing import Any

import orjson

from benchmarks.fairness import Setup
from benchmarks.fairness.scenes.scene import Play, scene
from benchmarks.fairness.session import NAME, Session, for_ever
from farcall import Policy
from farcall.backend import Backend
from farcall.backend.work import Script

_COSTLY = {
    "args.text.matches(r'a\\w{20}\\bc')": {"text": "".join(random.Random(0).choices("ab", k=20_000))},
    "'a'.matches(r'(?i)\\w{64}')": {},
    "[args.rows, args.rows, args.rows] == []": {"rows": [{"a": []}] * 1900},
}
"""Conditions that are false, each with the largest arguments that it may read."""


class _TenantsSetup(Setup):
    def token(self, session: str, **claims: Any) -> str:
        return super().token(session, tenant=NAME, **claims)


@scene("a tenant with the costliest policy")
async def _costly_policy(session: Session) -> Play:
    """Each call meets one of the costliest steps that a tenant may have, again and again until its time is up."""
    own = Session(_TenantsSetup(**dict(session.setup)), session.dispatcher.tenant(NAME), session.tasks)
    own.counts = session.counts
    tools = {f"tool_{n}": when for n, when in enumerate(_COSTLY)}
    endless = f"{[0] * 10}.exists(a, {[0] * 10}.exists(b, {[0] * 10}.exists(c, %s)))"
    rules = [
        {"tool": tool, "when": endless % when if "matches" in when else when, "decision": "deny"}
        for tool, when in tools.items()
        for _ in range(1 if "matches" in when else 300)
    ]
    await own.dispatcher.apply_policy(Policy.from_dict({"rules": rules}))
    await own.tabs(1, [{"name": tool, "retry_safe": True} for tool in tools], result=b"1")
    bodies = (orjson.dumps({"tool": tool, "arguments": _COSTLY[when]}) for tool, when in tools.items())
    return for_ever(*(partial(own.post, body) for body in bodies))


@scene("cancelling full runs")
async def _cancelled_runs(session: Session) -> Play:
    """This process is their worker. A run or its script has all the calls that it may, each awaiting approval."""
    dispatcher, calls = session.dispatcher, range(session.limits.open_calls)
    backend = Backend(dispatcher)
    runs, scripts = backend.run_leases(["default"], lambda _: None), backend.execution_leases(lambda _: None)
    await session.absent_device()

    async def fill(in_script: bool) -> str:
        run_id = await dispatcher.chat.send(NAME, "Go.", user=NAME)
        run = await runs.take(run_id)
        assert run
        await run.open_step(b"{}", b"[]")
        if in_script:
            await asyncio.gather(*map(scripts.enlist, scripts.partitions))
            script = Script(session=NAME, code="", caller=run.agent, seed="", origin=run.origin)
            await run.start_script("0", script, timeout=600)
            [held] = filter(None, await asyncio.gather(*map(scripts.take, scripts.partitions)))
            view = await held.view()
            await asyncio.gather(*(held.call(n + 1, view, "client.pay", "{}") for n in calls))
        else:
            await asyncio.gather(*(session.attempt(run.submit(str(n), "pay", {})) for n in calls))
        return run_id

    run_id = await fill(in_script=False)

    async def cancel() -> None:
        nonlocal run_id
        await dispatcher.chat.cancel(NAME, run_id, by=NAME)
        session.counts["runs cancelled"] += 1
        while not (run := await runs.take(run_id)):
            await asyncio.sleep(0.05)
        await run.end_cancelled()
        while await dispatcher.approvals(NAME):
            await asyncio.sleep(0.1)
        run_id = await fill(in_script=session.counts["runs cancelled"] % 2 == 1)

    return for_ever(cancel)


@scene("a burst of webhooks", webhooks=True)
async def _webhook_burst(session: Session) -> Play:
    """Approvals are opened and withdrawn, again and again. The receiver is in this process, and answers at once."""

    async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                session.counts["webhooks"] += 1
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    receiver = await asyncio.start_server(receive, "127.0.0.1", session.setup.webhook_port)
    session.tasks.create_task(receiver.serve_forever())
    await session.absent_device()

    async def open_and_withdraw() -> None:
        calls = await session.submit(900, "pay")
        session.counts["asked"] += len(calls)
        await asyncio.gather(*(session.attempt(session.dispatcher.cancel(each)) for each in calls))

    return for_ever(open_and_withdraw)
