"""An agent. It makes keyed calls at a steady rate, and after a crash repeats those that it had open."""

import asyncio
import random
import time
from collections import deque
from contextlib import suppress
from typing import Any

from chaos.actors.retrying import keep_trying
from chaos.actors.role import (
    BUDGETED,
    CHAT,
    FORBIDDEN,
    NEEDS_APPROVAL,
    RAISES,
    RETRY_SAFE,
    RUN_TIMEOUT,
    TENANTS,
    TWINS,
    USER,
    Role,
    attached_to,
    place_of,
    session_of,
    tenant_of,
)
from chaos.journal import Entry, Journal, read
from farcall import Dispatcher, FarcallError, Outcome, UnknownCall, UnknownRun

_MIX = {"pay": 53, RETRY_SAFE: 32, NEEDS_APPROVAL: 3, "slow": 4, FORBIDDEN: 2, RAISES: 2}
_MIX |= dict.fromkeys(BUDGETED, 2)
_BURST = 8
"""Calls in a row go to one session, as an agent's parallel calls do."""
_ANSWERS = {"yes": 50, "edit": 30, "no": 15, "none": 5}
_THREADS = ("", "", "t1", "t2")
_TICK = 0.1
_MOST_YOUNG = 150
"""Open calls of the last second. On a machine that cannot keep up, the rate falls, and no backlog grows."""
_MOST_OPEN = 600
_TRICKLE = 20
"""Calls a second once the run has had enough of them, and waits only for faults."""


def ask(key: str, place: str, tool: str, thread: str = "", **arguments: object) -> Entry:
    """The journals' key begins with the tenant. The one that farcall is given does not."""
    key = f"{tenant_of(place) or ''}/{key}"
    return {"key": key, "place": place, "thread": thread, "tool": tool, "arguments": {"key": key} | arguments}


async def settle(everyone: Dispatcher, journal: Journal, asked: Entry) -> Outcome | None:
    """Make a call, or repeat it, until it has an outcome."""
    key, place, tool, arguments = asked["key"], asked["place"], asked["tool"], asked["arguments"]
    tenant, session = tenant_of(place), session_of(place)
    dispatcher = everyone.tenant(tenant) if tenant else everyone
    naming: Any = {"key": key.partition("/")[2], "thread": asked["thread"] or None}
    options = naming | {"run_timeout": RUN_TIMEOUT}
    options["approval_timeout"] = 0.5 if arguments.get("answer") == "none" else RUN_TIMEOUT

    async def call(kind: str) -> Outcome:
        outcome = await keep_trying(lambda: dispatcher.call(session, tool, arguments, **options))
        whole = [each.data for each in outcome.attachments] == attached_to(outcome.result or "")
        journal.write(
            kind,
            key=key,
            call_id=outcome.call_id,
            place=place_of(outcome.tenant, outcome.session),
            status=outcome.status,
            started=outcome.started,
            reason=outcome.reason,
            result=outcome.result if whole else "damaged",
            edited=outcome.edited_arguments,
        )
        return outcome

    async def chat() -> bool:
        run_id = await keep_trying(lambda: dispatcher.chat.send(session, key, user=USER, **naming))
        try:
            run = await keep_trying(lambda: dispatcher.chat.wait(session, run_id))
        except UnknownRun:
            journal.write("vanished", key=key)
            return False
        journal.write("run", key=key, state=run.state, reason=run.reason)
        return True

    async def cancel(call_id: str) -> None:
        try:
            if await keep_trying(lambda: dispatcher.cancel(call_id)):
                journal.write("prevented", key=key, call_id=call_id)
        except UnknownCall:
            journal.write("vanished", key=key)

    async def look_as_another_tenant(call_id: str) -> None:
        other = TENANTS[TENANTS.index(tenant or "") - 1]
        with suppress(UnknownCall):
            await keep_trying(lambda: everyone.tenant(other or None).outcome(call_id))
            journal.write("seen", key=key, place=place_of(other, session))

    try:
        if tool == CHAT:
            while not await chat():
                await asyncio.sleep(0.2)
            return None
        if (delay := asked.get("cancel_after")) is not None:
            call_id = await keep_trying(lambda: dispatcher.submit(session, tool, arguments, **options))
            await asyncio.sleep(delay)
            await cancel(call_id)
        outcome = await call("outcome")
        if asked.get("repeat"):
            await asyncio.sleep(1)
            await asyncio.gather(cancel(outcome.call_id), look_as_another_tenant(outcome.call_id))
            await call("repeated")
    except FarcallError as error:
        journal.write("fault", key=key, code=error.code, message=str(error))
        return None
    return outcome


def _invent(number: int, role: Role) -> list[Entry]:
    """One call, or the same call with the same key and session id in two tenants."""
    key = f"{role.name}-{number}"
    chance = random.Random(f"{role.seed} {key}")
    if chance.random() < 0.02:
        return [ask(key, TWINS, "pay")]
    [tool] = chance.choices(list(_MIX), list(_MIX.values()))
    if role.chats and chance.random() < role.chats:
        tool = CHAT
    arguments: Entry = {}
    if tool == NEEDS_APPROVAL or tool in BUDGETED:
        arguments["amount"] = chance.randint(1, 9)
    if tool == NEEDS_APPROVAL:
        [arguments["answer"]] = chance.choices(list(_ANSWERS), list(_ANSWERS.values()))
    more: Entry = {}
    if tool != CHAT and chance.random() < 0.03:
        more["cancel_after"] = chance.choice((0, 0, 0.005, 0.1))
    if tool != CHAT and chance.random() < 0.04:
        more["repeat"] = True
    burst = random.Random(f"{role.seed} {role.name} {number // _BURST}")
    places, thread = [burst.choice(role.places)], chance.choice(_THREADS)
    if (tenant := tenant_of(places[0])) and burst.random() < 0.3:
        other = burst.choice([each for each in TENANTS if each != tenant])
        places.append(place_of(other, session_of(places[0])))
    return [ask(key, place, tool, thread, **arguments) | more for place in places]


async def main(role: Role, journal: Journal) -> None:
    unsettled: dict[str, Entry] = {}
    count = 0
    for entry in read(journal.path):
        if entry["kind"] == "asked":
            unsettled[entry["key"]], count = entry, count + 1
        elif entry["kind"] in ("outcome", "run", "fault"):
            unsettled.pop(entry["key"], None)

    dispatcher = Dispatcher()
    await keep_trying(dispatcher.__aenter__)
    journal.write("ready")
    await role.until_told("go")
    async with asyncio.TaskGroup() as calls:
        open_calls: set[asyncio.Task[Any]] = set()
        ticks: deque[list[asyncio.Task[Any]]] = deque(maxlen=round(1 / _TICK))

        def begin(kind: str, batch: list[Entry]) -> None:
            journal.write_all(kind, batch)
            ticks.append([calls.create_task(settle(dispatcher, journal, each)) for each in batch])
            for task in ticks[-1]:
                open_calls.add(task)
                task.add_done_callback(open_calls.discard)

        begin("resumed", [_without_time(each) for each in unsettled.values()])
        due = time.monotonic()
        while not role.told("stop"):
            rate = min(role.rate, _TRICKLE) if role.told("enough") else role.rate
            young = sum(task in open_calls for tick in ticks for task in tick)
            due, batch = max(due, time.monotonic() - 1), list[Entry]()
            room = min((time.monotonic() - due) * rate, _MOST_YOUNG - young, _MOST_OPEN - len(open_calls))
            while len(batch) + 1 <= room:
                batch += _invent(count + len(batch), role)
            count, due = count + len(batch), due + len(batch) / rate
            begin("asked", batch)
            await asyncio.sleep(_TICK)
    journal.write("done")
    await asyncio.Future()


def _without_time(asked: Entry) -> Entry:
    return {name: value for name, value in asked.items() if name not in ("kind", "at")}
