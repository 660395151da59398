"""Starting, reading and answering executions. `leases.py` is the workers' side."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from farcall.base.errors import (
    Fenced,
    InvalidRequest,
    Overloaded,
    Unavailable,
    UnknownExecution,
    too_much_stored,
)
from farcall.calls.request import check_text, milliseconds
from farcall.executions import lua
from farcall.executions.lua import InRun
from farcall.executions.records import Ended, Execution, Owner, Script, read_execution
from farcall.model.lifecycle import STARTED, Started, Status
from farcall.model.threads import check_thread
from farcall.model.values import BadValue, freeze
from farcall.store.durability import Confirming
from farcall.store.keys import new_execution_id, stored_session
from farcall.store.store import Store

CODE_BYTES = 256 * 1024


class NoWorker(Unavailable):
    """Redis answered, and nothing was started."""


class Stored(NamedTuple):
    execution: Execution
    owner: Owner | None
    """The request client that sent the script, without its `tools`."""
    services: dict[str, dict[str, Any]]
    """The requests for a service that have no answer, by number."""
    asked: dict[str, str]
    """For each question, the id of the pause in which it was sent to that client."""


_NO_RUN = InRun()


class ExecutionStore:
    def __init__(self, store: Store, tenant: str | None) -> None:
        self._store = store
        self._stored = partial(stored_session, tenant)

    async def start(
        self,
        script: Script,
        *,
        timeout: float | None = None,
        cache_key: str | None = None,
        place: InRun = _NO_RUN,
    ) -> str:
        store, session = self._store, self._stored(script.session)
        self._check(script)
        script = script.model_copy(update={"session": session})
        longest = store.settings.script_timeout
        timeout_ms = milliseconds("timeout", longest if timeout is None else timeout)
        cached = ""
        if cache_key is not None:
            same = [session, script.user, script.caller, script.code, script.context]
            if script.thread:
                same.append({"thread": script.thread})
            if script.owner and script.owner.tracks_untrusted:
                same.append(script.owner.policy or "")
            named = [check_text("cache_key", cache_key, 1024), *same]
            cached = sha256(orjson.dumps(named, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
        owner = script.owner.model_dump_json(exclude={"tools"}) if script.owner else ""
        new_id, stored = new_execution_id(store.layout.partition(session)), script.model_dump_json()
        started = await lua.start_execution(
            store,
            new_id,
            session,
            stored,
            timeout_ms=timeout_ms,
            owner=owner,
            cached=cached,
            user=script.user or "",
            thread=script.thread or "",
            place=place,
        )
        match started.answer:
            case "accepted":
                return started.about
            case "no_worker":
                raise NoWorker(
                    "No worker runs scripts. Start `farcall worker --scripts`.",
                    retry_after=1,
                )
            case "fenced":
                raise Fenced("The run was cancelled, or another worker has it.")
            case "too_much_stored":
                raise too_much_stored(session, started.about, started.wait_ms)
        raise Overloaded(f"Session {session} has reached its limit of open executions.", retry_after=1)

    async def read(
        self, session: str, execution_id: str, *, stop: tuple[Ended, str] | None = None, brief: bool = False
    ) -> Stored:
        """With `stop`, an execution that is open first ends with that status and message.

        With `brief`, one that is open comes without its calls and services, which grow as it runs.
        """
        store, session = self._store, self._stored(session)
        partition = store.layout.partition(session)
        if store.layout.partition_of_id(execution_id) != partition:
            raise _unknown(execution_id)
        status, message = stop or ("", "")
        inputs = (session, execution_id, status, message, brief)
        stored = _stored(execution_id, await lua.read_execution(store, *inputs))
        if confirming := confirmation_for(store, partition, stored.execution):
            stored = _stored(execution_id, await lua.read_execution(confirming, *inputs))
        return stored

    async def pause(self, session: str, execution_id: str, questions: Sequence[str]) -> tuple[str, list[str]]:
        """The id of a new pause, and those of the questions that no earlier pause has asked."""
        pause = token_hex(8)
        return pause, await lua.pause_execution(
            self._store, self._stored(session), execution_id, pause, questions
        )

    async def answer(
        self, session: str, execution_id: str, number: str, value: Any, error: str | None = None
    ) -> None:
        """Answer a request for a service. Only the first answer counts."""
        limits, session = self._store.settings, self._stored(session)
        try:
            member = {"value": value} if error is None else {"error": error}
            frozen = partial(freeze, member, max_bytes=limits.result_bytes, max_depth=limits.depth)
            _, answer = await self._store.allowances.aside(session, frozen)
        except BadValue as problem:
            answer = orjson.dumps({"error": f"The service's answer cannot be used. {problem}"})
        await lua.answer_execution(self._store, session, execution_id, number, answer[1:-1])

    def _check(self, script: Script) -> None:
        limits = self._store.settings
        try:
            size = len(script.code.encode())
            freeze(script.context, max_bytes=limits.context_bytes, max_depth=limits.depth)
        except UnicodeEncodeError:
            raise InvalidRequest("The code has a lone surrogate.") from None
        except BadValue as problem:
            raise InvalidRequest(f"The context cannot be used. {problem}") from None
        if size > CODE_BYTES:
            raise InvalidRequest(f"The code may have {CODE_BYTES} bytes, but has {size}.")
        check_text("caller", script.caller)
        check_thread(script.thread)
        if script.user is not None:
            check_text("user", script.user)
        for name in ("cpu", "run_timeout", "approval_timeout"):
            if (seconds := getattr(script, name)) is not None:
                milliseconds(name, seconds)
        for name in ("memory_bytes", "calls", "llm_calls"):
            if (getattr(script, name) or 0) < 0:
                raise InvalidRequest(f"`{name}` cannot be negative.")


def confirmation_for(store: Store, partition: int, execution: Execution) -> Confirming | None:
    """The runner that must confirm durability before anyone is told of the ending, or of an unstarted call."""
    statuses = {each.status for each in execution.calls if each.status and STARTED[each.status] is Started.NO}
    may_have_asked = bool(statuses - {Status.INVALID})
    return (
        store.confirmations.needed(partition, asked=may_have_asked) if statuses or execution.ended else None
    )


def _unknown(execution_id: str) -> UnknownExecution:
    return UnknownExecution(f"There is no execution {execution_id!r:.60}, or it is past retention.")


def _stored(execution_id: str, fields: dict[str, bytes]) -> Stored:
    if not fields:
        raise _unknown(execution_id)
    return Stored(
        read_execution(execution_id, fields),
        Owner.model_validate_json(fields["owner"]) if fields["owner"] else None,
        {name[8:]: orjson.loads(value) for name, value in fields.items() if name.startswith("service:")},
        {name[6:]: value.decode() for name, value in fields.items() if name.startswith("asked:")},
    )
