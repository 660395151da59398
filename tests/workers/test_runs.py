"""A run, from a message to an answer."""

from tests.harness.mock_model import call
from tests.workers.rig import calling


async def test_a_message_is_answered_with_the_clients_tool_on_every_backend(any_stack, make_rig):
    rig = await make_rig(any_stack)
    await any_stack.client(tools={"where": lambda arguments, call: "Oslo"})
    rig.model.respond = calling("Looking. ", call("where"))
    await rig.worker(instructions="Be brief.")

    events = await rig.feed(await rig.send("Where am I?"))

    steps = [each.run.state if each.type == "run" else each.type for each in events if each.type != "text"]
    # The call may end before the run can park.
    assert steps[:5] + steps[-2:] == [
        "message",
        "queued",
        "running",
        "message",
        "calls",
        "message",
        "completed",
    ]
    assert "".join(each.text for each in events if each.type == "text") == "Looking. Done."
    assert await rig.said() == ["Where am I?", "Looking. ", "Done."]
    first, second = rig.model.requests
    assert first.messages[0] == {"role": "system", "content": "Be brief."}
    assert second.results == ['"Oslo"']
