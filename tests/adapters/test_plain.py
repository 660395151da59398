"""Responses that only a loop of one's own can meet."""

import pytest

from farcall import InvalidRequest


def completion(*calls, id="r1"):
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in calls]
    return {"id": id, "choices": [{"message": {"role": "assistant", "tool_calls": calls}}]}


async def test_whatever_a_model_gets_wrong_has_one_result_that_it_can_read(device, make_loop):
    tools = make_loop("plain-chat", own=["mine"]).tools
    wrong = [("pay", '{"amount": '), ("pay", '{"a": NaN}'), ("no such\ud800 tool", "{}")]
    calls = [("same", *each) for each in [("pay", ""), ("pay", ""), ("mine", "{}"), *wrong]]
    texts = [each["content"] for each in await tools.results(completion(*calls))]
    assert sorted(texts[:2]) == ['"receipt 1"', '"receipt 2"']
    assert [text.split()[0] for text in texts[2:]] == ["invalid"] * 3


async def test_a_replay_with_other_arguments_runs_nothing(device, make_loop):
    tools = make_loop("plain-chat").tools
    await tools.results(completion(("c1", "pay", '{"amount": 5}')))
    [result] = await tools.results(completion(("c1", "pay", '{"amount": 6}')))
    assert "This one did not run" in result["content"]
    assert len(device.runs) == 1


async def test_a_replay_after_retention_says_so_and_runs_nothing(stack, device, make_loop):
    tools, response = make_loop("plain-chat").tools, completion(("c1", "pay", "{}"))
    await tools.results(response)
    redis = stack.redis()
    for kind in ("call", "outcome"):  # What retention removes.
        await redis.delete(*await redis.keys(f"{stack.namespace}*:{kind}:*"))
    [result] = await tools.results(response)
    assert "succeeded" in result["content"] and "not run again" in result["content"]
    assert len(device.runs) == 1


async def test_a_response_with_no_id_needs_a_step(device, make_loop):
    tools, response = make_loop("plain-chat").tools, completion(("c1", "pay", "{}"), id="")
    with pytest.raises(InvalidRequest, match="`step`"):
        await tools.results(response)
    with pytest.raises(InvalidRequest, match="whole response"):
        await tools.results(response["choices"][0]["message"])
    for step in ("1", "1", "2"):
        await tools.results(response, step=step)
    assert len(device.runs) == 2


async def test_a_call_that_was_cut_short_does_not_run(device, make_loop):
    blocks = [{"type": "tool_use", "id": f"c{n}", "name": "pay", "input": {"n": n}} for n in (1, 2)]
    message = {"id": "m1", "content": blocks, "stop_reason": "max_tokens"}
    [results] = await make_loop("plain-messages").tools.results(message)
    assert [each["is_error"] for each in results["content"]] == [False, True]
    assert device.runs == [("pay", {"n": 1})]


async def test_a_call_that_was_cut_off_before_its_arguments_does_not_run_without_them(device, make_loop):
    calls = [("c1", "pay", '{"n": 1}'), ("c2", "pay", "")]
    chat = completion(*calls)
    chat["choices"][0]["finish_reason"] = "length"
    output = [{"type": "function_call", "call_id": id, "name": n, "arguments": a} for id, n, a in calls]
    response = {"id": "r2", "status": "incomplete", "output": output}

    _, message = await make_loop("plain-chat").tools.results(chat)
    _, item = await make_loop("plain-responses").tools.results(response)

    assert "did not run" in message["content"] and "did not run" in item["output"]
    assert device.runs == [("pay", {"n": 1})] * 2
