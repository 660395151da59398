"""Stores a large result without passing it through Lua."""

from functools import partial

from farcall.calls.results import Ending
from farcall.clients import lua
from farcall.store.keys import LARGE_VALUE_BYTES
from farcall.store.staging import staged
from farcall.store.store import Store


async def finish_large(
    store: Store, at: lua.Place, call_id: str, claim: str, checked: str, ending: Ending
) -> lua.Verdict | lua.SchemaToCheck:
    """The script gives the outcome with gaps. This fills them and stages it, and the script then takes it."""
    finish = partial(lua.finish, store, at, call_id, claim, checked)
    # The chat omits a result of this length, so it never shows one that was cut.
    brief = ending._replace(result=ending.result[:LARGE_VALUE_BYTES], attachments=b"[]")
    async with store.allowances.transfer(at.group, ending.size):
        reply = await finish(brief, lua.Staged("", ending.size))
        if isinstance(reply, lua.Template) and reply.text:
            head, between, tail = reply.text.split(b"\0")
            outcome = b"".join((head, ending.result, between, ending.attachments, tail))
            async with staged(store, at.partition, reply.kind, outcome) as name:
                reply = await finish(brief, lua.Staged(name, len(outcome)))
        if isinstance(
            reply, lua.Template
        ):  # Redis is full or lost it, the call just ended, or results are audited.
            reply = await finish(ending)
    assert not isinstance(reply, lua.Template)
    return reply
