"""Attachments, and results at and past their limits."""

import base64
import random

import pytest

from farcall_client import Attachment, Result
from tests.calls.tools import ending

LIMIT = 8 * 1024 * 1024


async def test_an_image_arrives_whole_and_one_byte_over_the_limit_fails_as_having_run(stack):
    data = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(LIMIT)
    await stack.client(
        tools={"shot": lambda a, call: Result(1, [Attachment(data[: a["size"]], "image/png", "a.png")])}
    )
    dispatcher = await stack.dispatcher()

    for size in (2_000_000, LIMIT - 1):  # The result, `1`, is one byte.
        outcome = await dispatcher.call("s1", "shot", {"size": size})
        [image] = outcome.attachments
        assert (image.data == data[:size], image.media_type, image.name) == (True, "image/png", "a.png")
        assert f"image/png, {size} bytes" in outcome.for_model()

    outcome = await dispatcher.call("s1", "shot", {"size": LIMIT})
    assert ending(outcome) == ("failed", "yes", "result_too_large")
    assert "ran" in outcome.for_model()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"result": "x" * 998}, "ok"),
        ({"result": "x" * 999}, "result_too_large"),
        ({"result": nested(64)}, "ok"),
        ({"result": nested(65)}, "result_too_large"),
        ({"result": nested(400)}, "result_too_large"),
        (
            {"attachments": [{"media_type": "a/b", "data": base64.b64encode(bytes(997)).decode()}]},
            "result_too_large",
        ),
        ({"attachments": [{"media_type": "a/b", "data": "not base64 é"}]}, "result_not_encodable"),
    ],
    ids=range(7),
)
async def test_the_gateway_keeps_the_limits_for_a_client_that_does_not(stack, members, reason):
    stack.configure(result_bytes=1000)
    raw, dispatcher = await stack.raw_client(tools=["give"]), await stack.dispatcher()
    call_id = await dispatcher.submit("s1", "give")

    assert await raw.finish(await raw.take(), **members) == "accepted"

    outcome = await dispatcher.wait(call_id)
    assert (outcome.started, outcome.reason) == ("yes", reason)


async def test_a_result_that_json_cannot_hold_fails_and_the_next_call_works(stack):
    cycle = []
    cycle.append(cycle)
    results = [float("nan"), {"x": float("inf")}, 2**64, cycle, "\ud800", object(), "fine"]
    await stack.client(tools={"give": lambda arguments, call: results[arguments["n"]]})
    dispatcher = await stack.dispatcher()

    reasons = [(await dispatcher.call("s1", "give", {"n": n})).reason for n in range(len(results))]

    assert reasons == ["result_not_encodable"] * 6 + ["ok"]
