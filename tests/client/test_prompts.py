"""When a person is asked, and what counts as their answer."""

import asyncio

import pytest

from farcall_client import Answer
from tests.client.scripted_gateway import error
from tests.harness import eventually

OPENED = {
    "type": "approval",
    "approval": {"id": "a1", "kind": "approval", "call_id": "c1", "session": "s1", "caller": "agent"}
    | {"tool": "pay", "arguments": {}, "nonce": "n", "digest": "d", "message": "", "rule": "r"}
    | dict.fromkeys(["effect", "purpose", "client", "user", "role"])
    | {"resources": [], "categories": [], "other_user": False, "expires_ms": 1},
}


@pytest.mark.parametrize("answer", ["no", "false", 1, {"approved": True}, None, RuntimeError()])
async def test_only_a_bool_or_an_answer_decides(scripted, answer):
    asked = asyncio.Event()

    async def prompt(approval):
        asked.set()
        if isinstance(answer, Exception):
            raise answer
        return answer

    client = scripted.client(on_approval=prompt)
    peer = await scripted.open(client)
    await peer.send(OPENED)
    await asked.wait()
    assert await peer.rest() == []
    assert [approval.id for approval in client.approvals] == ["a1"]


@pytest.mark.parametrize("approved", ["false", 1, None])
async def test_an_answer_takes_only_a_bool(scripted, approved):
    with pytest.raises(ValueError, match="boolean"):
        Answer(approved=approved)
    with pytest.raises(ValueError, match="boolean"):
        await scripted.client().decide("a1", approved, digest="d")


async def test_an_answer_is_repeated_until_decided_and_the_prompt_is_not(scripted):
    prompts = []
    client = scripted.client(on_approval=lambda approval: prompts.append(approval) or True)
    peer = await scripted.open(client)
    await peer.send(OPENED)
    decide = await peer.next()
    await peer.send(error(True, id=decide["id"]))
    assert await peer.next() == decide
    peer = await scripted.reconnect(peer)
    await peer.send(OPENED, {"type": "open_approvals", "approval_ids": ["a1"]})
    assert await peer.rest() == [decide]
    decision = {"approval_id": "a1", "accepted": True, "reason": "recorded"}
    await peer.send({"type": "decided", "id": decide["id"], "decision": decision})
    await eventually(lambda: not client.approvals)
    peer = await scripted.reconnect(peer)
    await peer.send(OPENED)
    assert await peer.rest() == []
    assert (len(prompts), client.approvals) == (1, [])


async def test_an_approval_that_closed_while_away_cancels_its_prompt_and_voids_its_answer(scripted):
    asked, cancelled, closed = asyncio.Event(), asyncio.Event(), []

    async def prompt(approval):
        asked.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
        return True

    client = scripted.client(on_approval=prompt, on_approval_closed=lambda a, state: closed.append(state))
    peer = await scripted.open(client)
    await peer.send(OPENED)
    await asked.wait()
    peer = await scripted.reconnect(peer)
    await peer.send({"type": "open_approvals", "approval_ids": []})
    await cancelled.wait()
    assert (await peer.rest(), closed) == ([], ["closed"])


async def test_a_callback_set_late_is_asked_about_what_is_open(scripted):
    client = scripted.client()
    peer = await scripted.open(client)
    await peer.send(OPENED)
    await eventually(lambda: client.approvals)
    client.on_approval(lambda approval: Answer(approved=False, reason="Too much."))
    decide = await peer.next()
    assert (decide["approved"], decide["reason"], decide["digest"]) == (False, "Too much.", "d")
