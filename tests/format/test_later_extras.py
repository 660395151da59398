"""The current format's fixture has every kind of key, and all that `later_story.py` added to it carries on."""

import json
from datetime import date

import pytest

import farcall
from farcall.store.keys import FORMAT
from tests.budgets.rig import OK, OVER, how, no_holds
from tests.format import snapshot
from tests.format.later_story import ACME, FILE, LARGE, LATER_TOOLS, SECRET
from tests.format.test_released_extras import calls, come_back, ended, names, rig  # noqa: F401
from tests.format.test_released_formats import as_before, dispatcher, each_fixture, stack, told  # noqa: F401
from tests.harness.mock_model import call
from tests.ops.scene import ops_token
from tests.ops.test_search import all_of
from tests.webhooks.conftest import PATH, Receiver, echo

# ruff: noqa: F811


@pytest.fixture(params=[each for each in each_fixture("-extras") if each.id != "format-1-extras"])
def fixture(request):
    return json.loads(request.param.read_text())


@pytest.fixture
def acme(dispatcher):
    return dispatcher.tenant("acme")


def test_the_current_formats_fixture_has_every_kind_of_key():
    fixture = json.loads(snapshot.path(f"{FORMAT}-extras").read_text())
    assert snapshot.missing_kinds(fixture) == [], (
        "Add them to later_story.py, and run `python -m tests.format`."
    )
    fixture["keys"] = {key: each for key, each in fixture["keys"].items() if "}:thread:" not in key}
    assert snapshot.missing_kinds(fixture) == ["thread"]


async def test_a_script_replays_its_journal(dispatcher, script_worker, come_back, told):
    await script_worker()
    client = await come_back("replayed")
    await client.finish(await client.take(), "two")
    done = await dispatcher.scripts.wait("replayed", told["executions"]["replayed"])
    assert done.result == told["starts"]["replayed"]["arguments"] | {"first": "one", "second": "two"}


async def test_and_finds_the_copy_of_a_large_result(dispatcher, script_worker, come_back, told):
    await script_worker()
    client = await come_back("large")
    await client.finish(await client.take(), "two")
    done = await dispatcher.scripts.wait("large", told["executions"]["large"])
    assert (done.result["first"], done.result["second"]) == (LARGE, "two")


async def test_a_tenant_keeps_its_policies_limits_usage_and_approvals(dispatcher, acme, come_back, told):
    assert [(each.version, each.by) for each in await acme.policy_history()] == [(2, "bo"), (1, "bo")]
    assert (await acme.call("open", "look")).receipt.rule == "acme/own"
    [usage] = await acme.usage(*[date.fromisoformat(told["usage"]["day"])] * 2)
    assert (usage.calls, usage.runs) == (told["usage"]["calls"] + 1, told["usage"]["runs"])

    with pytest.raises(farcall.Overloaded):
        await acme.chat.send("open", "A second run.", user="ana")
    await acme.submit("open", "note")
    with pytest.raises(farcall.Overloaded):
        await acme.submit("open", "note")

    [asked] = await acme.approvals()
    assert (await acme.find("open", "bill"), await dispatcher.find("open", "bill")) == (asked.call_id, None)
    assert await acme.decide(asked.id, approved=True, digest=asked.digest, by="ana")
    client = await come_back("open", ACME, client="acme")
    assert await client.finish(await client.take(call_id=asked.call_id)) == "accepted"


async def test_erasing_a_tenant_finds_its_sessions_and_no_others(stack, dispatcher, acme):
    await stack.dispatcher(settings={"cancel_grace": 0.1})
    assert sorted(await acme.sessions("ana")) == ["open", "threads"]
    await acme.erase_tenant()
    assert (await acme.approvals(), (await acme.chat.threads("threads")).threads) == ([], [])
    assert "open" in await dispatcher.sessions("ana")


async def test_a_thread_keeps_its_title_parts_file_and_labels(acme, come_back, told):
    chat = acme.chat
    titles = [(each.id, each.title) for each in (await chat.threads("threads")).threads]
    assert titles == [("deep", "Think."), ("late", "Plan."), ("trip", "Oslo")]
    messages = (await chat.messages("threads", thread="trip")).messages
    assert [
        as_before(now.model_dump(mode="json"), was) for now, was in zip(messages, told["trip"], strict=True)
    ] == told["trip"]
    [part] = [each for each in messages[0].parts if each.type == "file"]
    assert await chat.file("threads", part.id, thread="trip") == FILE

    await come_back("threads", ACME)
    await acme.submit("threads", "pay", thread="trip")
    [asked] = await acme.approvals("threads")
    assert [each.name for each in asked.untrusted] == ["a mail"]
    await chat.delete("threads", "trip", by="ana")
    assert await acme.labels("threads", thread="trip") == ["untrusted"]
    assert await acme.labels("threads", thread="late") == []


async def test_a_tenants_runs_go_on_with_their_effects_and_late_results(acme, rig, come_back, told):
    chat = acme.chat

    async def completes(run_id):
        return (await chat.wait("threads", run_id)).state == "completed"

    draft = (await chat.messages("threads", thread="deep")).draft
    assert [each.text for each in draft.parts if each.type == "reasoning"] == ["Let me see."]
    await rig.worker()
    assert await completes(told["reasoning"])

    assert (await acme.late_result(told["late_call"])).result == "it came late"
    assert await completes(await chat.send("threads", "And now?", user="ana", thread="late"))
    assert any("it came late" in json.dumps(each.messages) for each in rig.model.requests)

    await come_back("threads", ACME)
    rig.model.respond = lambda request: "Again." if request.results else [call("note", {"n": 1})]
    assert await completes(await chat.regenerate("threads", user="ana", thread="trip"))
    last = (await chat.messages("threads", thread="trip")).messages[-1]
    assert [(each.reused, each.outcome.result) for each in last.parts if each.type == "tool"] == [
        (True, "noted")
    ]


async def test_a_thread_grant_answers_until_it_is_revoked_and_an_edit_is_what_runs(
    stack, dispatcher, told, calls
):
    token, instance = stack.token(session="grants"), told["instances"]["grants"]
    client = await stack.raw_client(tools=LATER_TOOLS, token=token, instance=instance)
    await client.take(call_id=await dispatcher.submit("grants", "post", thread="trip"))
    [grant] = await dispatcher.thread_grants("grants")
    await dispatcher.revoke_grant(grant.id, by="ana")
    asking = await dispatcher.submit("grants", "post", thread="trip")
    assert [each.call_id for each in await dispatcher.approvals("grants")] == [asking]

    start = await client.take(call_id=calls["edited"])
    await client.finish(start)
    outcome = await dispatcher.call("grants", "tip", {"amount": 9}, key="tip")
    assert start["arguments"] == outcome.edited_arguments == {"amount": 2}


async def test_budgets_keep_what_was_spent_held_and_erased(stack, dispatcher):
    async def spend(user, *amounts):
        session = f"{user}-{amounts[0]}"
        await stack.client(tools={"spend": echo}, token=stack.token(user=user, session=session))
        return [how(await dispatcher.call(session, "spend", {"amount": each})) for each in amounts]

    await no_holds(stack)
    assert await spend("cy", 4, 3) == await spend("flo", 4, 3) == [OVER, OK]
    await dispatcher.erase_user("cy")
    assert await spend("cy", 10, 1) == await spend("di", 10, 1) == [OK, OVER]


async def test_a_revoked_token_and_a_removed_tool_stay_so(stack, dispatcher, told):
    stack.secret = SECRET
    reply = await (await stack.http(token=told["revoked_token"])).get("/v1/sessions/s1/tools")
    assert reply.status_code == 401 and "token_revoked" in reply.text
    assert await names(dispatcher, "withdrawn") & {"note", "look"} == {"look"}


async def test_a_webhook_that_had_failed_is_delivered_with_its_id(stack, told, calls):
    receiver = Receiver()
    url = (await stack.serve(receiver.app)).url + PATH
    await stack.gateway(webhook_url=url, webhook_secret=receiver.secret, gateway_timeout=2)
    assert (await receiver.gets("approval_requested", call_id=calls["hooked"]))["open"]
    assert {each.id for each in receiver.having("approval_requested", session="hooked")} == {
        told["webhook_id"]
    }
    for name in ("first hook", "second hook"):
        await receiver.gets("approval_requested", call_id=calls[name])


async def test_searches_find_the_indexed_events_and_the_open_runs(stack, told):
    http = await stack.http(token=ops_token(stack))
    for session in ("ended", "erased"):
        expected = [each["id"] for each in told["events"] if each["session"] == session]
        assert expected and sorted(await all_of(http, "events/search", session=session)) == sorted(expected)
    assert {told["reasoning"], told["runs"]["in_line"]} <= set(await all_of(http, "runs"))
