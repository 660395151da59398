"""Stores a large result without passing it through Lua."""

from functools import partial

from farcall.calls.results import Ending
from farcall.clients import lua
from farcall.store.keys import HOSTS, LARGE_VALUE_BYTES
from farcall.store.staging import staged
from farcall.store.store import Store


async def finish_large(
    store: Store, at: lua.Place, call_id: str, claim: str, checked: str, ending: Ending
) -> lua.Verdict | lua.SchemaToCheck:
    """Get the outcome's template from the script, fill in the result, stage it, and have the script rename it."""
    finish = partial(lua.finish, store, at, call_id, claim, checked)
    # The script needs the result only for the chat, which omits long ones. So a cut one is never shown.
    brief = ending._replace(result=ending.result[:LARGE_VALUE_BYTES], attachments=b"[]")
    # A host is in every partition, and a shard that is down must not hold up its results in the others.
    owner = f"{HOSTS} {at.partition}" if at.group == HOSTS else at.group
    async with store.allowances.transfer(owner, ending.size):
        reply = await finish(brief, lua.Staged("", ending.size))
        if isinstance(reply, lua.Template) and reply.text:
            head, between, tail = reply.text.split(b"\0")
            outcome = b"".join((head, ending.result, between, ending.attachments, tail))
            async with staged(store, at.partition, reply.kind, outcome) as name:
                reply = await finish(brief, lua.Staged(name, len(outcome)))
        # Lua needs the whole result if staging failed, the call has just ended, or results are audited.
        if isinstance(reply, lua.Template):
            reply = await finish(ending)
    assert not isinstance(reply, lua.Template)
    return reply
