"""The chat over HTTP and in the Python client, and the commands."""

import sys

import pytest

from farcall_client import ClientError
from tests.harness import eventually
from tests.harness.mock_model import Error, call
from tests.workers.rig import STARTING

MESSAGES = "/v1/sessions/s1/messages"


async def test_http_starts_a_run_once_for_a_key_and_pages_the_messages(rig, stack):
    http = await stack.http(token=stack.token(scopes=["chat"]))
    rig.model.respond = lambda request: request.text.upper()
    await rig.worker()
    text = 'a "b"\n\\ / \x00 \u2028 é 😀'
    sent = [(await http.post(MESSAGES, json={"text": text, "key": "k"})).json() for _ in range(2)]
    sent.append((await http.post(MESSAGES, json={"text": text}, headers={"Idempotency-Key": "k"})).json())
    [run_id] = {each["run_id"] for each in sent}
    assert (await http.post(MESSAGES, json={"text": "other", "key": "k"})).status_code == 409
    await rig.ended(run_id)

    assert (await http.get(f"/v1/sessions/s1/runs/{run_id}")).json()["state"] == "completed"
    first = (await http.get(MESSAGES, params={"limit": 1})).json()
    second = (await http.get(MESSAGES, params={"cursor": first["cursor"]})).json()
    said = [(each["role"], each["text"]) for each in first["messages"] + second["messages"]]
    assert said == [("user", text), ("assistant", text.upper())]
    assert (first["more"], second["more"]) == (True, False)


async def test_http_refuses_bad_input_and_other_sessions_and_stores_nothing(rig, stack):
    http = await stack.http(token=stack.token(scopes=["chat"]))
    for body in [
        b"{}",
        b'{"text": " "}',
        b'{"text": 1}',
        b'{"text": "\\ud800"}',
        b'{"text": "%b"}' % (b"x" * 300_000),
        b'{"text": "a", "agent": "a b"}',
        b'{"text": "a", "context": {"n": NaN}}',
        b'{"text": "a", "key": ""}',
    ]:
        assert (await http.post(MESSAGES, content=body)).status_code == 400, body[:50]
    assert (await http.get(MESSAGES, params={"cursor": "+"})).status_code == 400
    assert (await http.post("/v1/sessions/s2/messages", json={"text": "a"})).status_code == 403
    assert (await (await stack.http(token=stack.token())).get(MESSAGES)).status_code == 403
    assert await rig.said() == []

    neighbour = next(f"s{n}" for n in range(2, 999) if rig.same_partition(f"s{n}"))
    theirs = await rig.send(session=neighbour)
    assert (await http.get(f"/v1/sessions/s1/runs/{theirs}")).status_code == 404
    assert (await http.post(f"/v1/sessions/s1/runs/{theirs}/cancel")).status_code == 404
    assert await rig.state(theirs, neighbour) == "queued"


async def test_text_has_no_gap_or_repeat_across_reconnections_and_for_a_latecomer(rig, stack):
    proxies = [await stack.proxy(await stack.gateway()) for _ in range(2)]
    token, words = stack.token(scopes=["chat"]), [f"{n} " for n in range(60)]
    client, heard, late = await stack.client(proxies, token=token), [], []
    client.chat.on_event(lambda event: heard.append(event.get("text", "")))

    async def answer():
        for n, word in enumerate(words):
            yield word
            if n % 15 == 7:
                await eventually(lambda word=word: "".join(heard).endswith(word))
                for proxy in proxies:
                    proxy.cut()
            if n == 30:
                late.append(await stack.client(token=token))
                await late[0].chat.follow()

    rig.model.respond = lambda request: answer()
    await rig.worker()
    run = await client.chat.send("Count.")
    streamed = [piece async for piece in client.chat.stream(run)]
    assert "".join(streamed) == "".join(heard) == "".join(words) and len(streamed) > 4
    assert "".join([piece async for piece in late[0].chat.stream(run)]) == "".join(words)
    assert late[0].chat.messages == client.chat.messages and client.chat.runs == []


async def test_a_cursor_that_is_too_old_gets_a_snapshot(rig):
    await rig.worker()
    await rig.ask()
    [snapshot] = await (await rig.dispatcher()).chat.read(rig.session, "1-0")
    assert [each.text for each in snapshot.messages] == ["Go.", "Hello."]


async def test_a_message_whose_answer_is_lost_starts_one_run(rig, stack):
    proxy = await stack.proxy(await stack.gateway())
    client = await stack.client(proxy, token=stack.token(scopes=["chat"]))
    await rig.worker()
    await client.chat.follow()
    dropped = proxy.drop_reply(reply=b'"queued"')
    assert await client.chat.ask("Hi.") == "Hello."
    assert dropped.is_set() and await rig.said() == ["Hi.", "Hello."]


async def test_the_client_raises_for_a_failed_run_and_a_missing_scope_and_can_cancel(rig, stack):
    client = await stack.client(token=stack.token(scopes=["chat"]))
    waiting = await client.chat.send("Nobody is there.")
    assert (await client.chat.cancel(waiting)).state == "cancelled"
    rig.model.respond = lambda request: Error(429)
    await rig.worker(retries=0)
    with pytest.raises(ClientError) as failed:
        await client.chat.ask("Hi.")
    assert failed.value.code == "rate_limited"
    with pytest.raises(ClientError, match="scope `chat`"):
        await (await stack.client()).chat.send("Hi.")
    raw = await stack.raw_client()
    await raw.send({"type": "follow_chat", "id": 1})
    await raw.expect("error", code="forbidden")


async def test_the_worker_command_names_what_is_wrong(stack):
    cases = {
        (): "Give --model",
        ("--model", "nobody:nothing"): "cannot be used",
        ("--agents", "no_such_module:agent"): "cannot be loaded",
        ("--agents", "json:loads"): "is not a farcall_workers.Agent",
    }
    for process, cause in [(stack.command("worker", *each), cause) for each, cause in cases.items()]:
        await eventually(lambda process=process: not process.alive, timeout=STARTING)
        assert await process.wait() == 2
        assert cause in process.output and "Traceback" not in process.output


async def test_the_example_answers_with_both_kinds_of_tool(rig, stack):
    rig.model.respond = lambda r: (
        " ".join(r.results) or [call("get_city"), call("opening_hours", {"city": "Oslo"})]
    )
    gateway = await stack.gateway()
    await rig.worker_process("--agents", "examples.chat.agents:agent")
    device = stack.process(
        sys.executable, "examples/chat/device.py", "Open?", env={"GATEWAY_URL": gateway.url}
    )
    assert await device.wait() == 0
    assert '"Oslo" "9 to 17"' in device.output
