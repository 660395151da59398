"""A client on a device outlives the gateway that it was written for."""

import asyncio
import json

from tests.harness import eventually


async def test_the_chat_takes_roles_states_and_events_that_it_does_not_know(scripted):
    client = scripted.client()
    peer = await scripted.open(client, scopes=["chat"])
    following = asyncio.create_task(client.chat.follow())
    assert (await peer.next())["type"] == "follow_chat"

    run = {"id": "r1", "agent": "default", "state": "queued"}
    events = [
        {"type": "snapshot", "messages": [], "runs": [run, run | {"id": "r2"}], "draft": None},
        {"type": "later"},
        {"type": "run", "run": run | {"state": "superseded", "reason": "later"}},
        {"type": "run", "run": run | {"id": "r2", "state": "thinking", "reason": ""}},
        {"type": "message", "message": {"id": "m1", "role": "system", "text": "Hi.", "run_id": "r2"}},
    ]
    await peer.socket.send(json.dumps({"type": "chat", "events": [e | {"cursor": "1-0"} for e in events]}))
    await following
    await eventually(lambda: client.chat.messages)

    assert [(each.id, each.state) for each in client.chat.runs] == [("r2", "thinking")]
    assert [each.role for each in client.chat.messages] == ["system"]
