"""Approvals and consent, through a real gateway."""

import asyncio

import pytest

from farcall_client import Answer, ClientError, Consent
from tests.harness import eventually

POLICY = "rules: [{tool: pay, decision: ask}, {tool: locate, decision: allow}]"


@pytest.fixture
async def dispatcher(stack):
    await stack.apply_policy(POLICY)
    return await stack.dispatcher()


@pytest.fixture
def approver(stack):
    async def connect(gateway=None, scopes=("tools", "approve"), **options):
        tools = {
            "pay": lambda arguments, call: "paid",
            "locate": {"handler": lambda arguments, call: "here", "consent": Consent("May I?", ["location"])},
        }
        return await stack.client(gateway, tools=tools, token=stack.token(scopes=scopes), **options)

    return connect


async def test_the_callbacks_answer_decides_the_call(stack, dispatcher, approver):
    def prompt(approval):
        return approval.arguments["amount"] < 10 or Answer(approved=False, reason="Too much.")

    await approver(on_approval=prompt)
    assert (await dispatcher.call(stack.session, "pay", {"amount": 5})).result == "paid"
    declined = await dispatcher.call(stack.session, "pay", {"amount": 50})
    assert declined.status == "declined"
    assert "Too much." in declined.for_model()


async def test_an_answer_given_later_closes_the_prompt_everywhere(stack, dispatcher, approver):
    asked, cancelled, closed = asyncio.Event(), asyncio.Event(), []

    async def prompt(approval):
        asked.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    other = await approver(on_approval=prompt, on_approval_closed=lambda each, state: closed.append(each))
    client = await approver()
    call_id = await dispatcher.submit(stack.session, "pay", {})
    [approval] = await eventually(lambda: client.approvals)
    await asked.wait()
    assert (await client.decide(approval, True, digest="0" * 64)).reason == "wrong_digest"
    assert await client.decide(approval.id, True)
    await cancelled.wait()
    assert (client.approvals, other.approvals, closed) == ([], [], [approval])
    assert (await dispatcher.wait(call_id)).result == "paid"
    assert not await other.decide(approval, False)


async def test_an_answer_whose_reply_is_lost_is_still_accepted(stack, dispatcher, approver):
    proxy, prompts = await stack.proxy(await stack.gateway()), []
    client = await approver(proxy, on_approval=prompts.append)
    call_id = await dispatcher.submit(stack.session, "pay", {})
    await eventually(lambda: prompts)
    dropped = proxy.drop_reply(reply=b'"decided"')
    assert await client.decide(prompts[0], True)
    assert dropped.is_set()
    assert (await dispatcher.wait(call_id)).result == "paid"
    assert len(prompts) == 1


async def test_consent_is_remembered_listed_and_revoked(stack, dispatcher, approver):
    answers = [False, Answer(approved=True, remember=True)]
    client = await approver(on_approval=lambda approval: answers.pop())
    for _ in range(2):
        assert (await dispatcher.call(stack.session, "locate", {})).result == "here"
    assert [consent.category for consent in await client.consents()] == ["location"]
    assert await client.revoke_consent("location") == []
    assert (await dispatcher.call(stack.session, "locate", {})).status == "declined"


async def test_deciding_without_the_scope_raises(stack, dispatcher, approver):
    client = await approver(scopes=("tools",))
    await dispatcher.submit(stack.session, "pay", {})
    [approval] = await dispatcher.approvals(stack.session)
    with pytest.raises(ClientError, match="approve"):
        await client.decide(approval.id, True, digest=approval.digest)
