"""What a handler returns reaches the caller unchanged, by one mapping, or as a failure that says why."""

import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import random
import uuid
from typing import Any

import pytest
from pydantic import BaseModel, Field

from farcall_client import Attachment, Result

LIMIT = 8 << 20


class Colour(enum.Enum):
    RED = "red"


class Model(BaseModel):
    value: Any = Field(serialization_alias="theValue")


@dataclasses.dataclass
class Box:
    value: Any


def nested(depth):
    return [nested(depth - 1)] if depth > 1 else []


@pytest.fixture
async def returning(stack):
    """`await returning(value)` is the outcome of a call whose handler returns it, or raises it."""
    values = []

    def handler(arguments, call):
        if isinstance(values[-1], BaseException):
            raise values[-1]
        return values[-1]

    dispatcher = await stack.dispatcher()
    await stack.client(tools={"tool": handler})

    async def call(value):
        values.append(value)
        return await dispatcher.call(stack.session, "tool", {})

    return call


async def test_json_arrives_equal_and_empty_values_stay_distinct(returning):
    for value in [None, "", 0, False, [], {}, 0.1, 2**53 - 1, 1 - 2**53, "null \0 \U0001f600", nested(64)]:
        outcome = await returning(value)
        assert (outcome.status, repr(outcome.result)) == ("succeeded", repr(value))


async def test_python_values_have_one_mapping(returning):
    moment = datetime.datetime(2024, 2, 29, 12, 30, tzinfo=datetime.UTC)
    for value, expected in [
        (moment, "2024-02-29T12:30:00Z"),
        (Model(value=moment), {"theValue": "2024-02-29T12:30:00Z"}),
        (Box((moment.date(), moment.time())), {"value": ["2024-02-29", "12:30:00"]}),
        (datetime.timedelta(seconds=90), "PT1M30S"),
        (decimal.Decimal("1.10"), "1.10"),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (pathlib.PurePosixPath("/a/b"), "/a/b"),
        ({Colour.RED: {Colour.RED}, 2: None}, {"red": ["red"], "2": None}),
        (collections.Counter("aa"), {"a": 2}),
    ]:
        assert (await returning(value)).result == expected


async def test_what_json_would_change_fails_and_the_next_call_works(returning):
    cycle = []
    cycle += [cycle, cycle]
    for value, cause in [
        (float("nan"), "NaN"),
        ({"a": [float("inf")]}, "infinity"),
        (Model(value={"a": float("nan")}), "NaN"),
        (Box(float("nan")), "NaN"),
        (2**53, "2^53"),
        (Model(value=-(2**70)), "2^53"),
        ("\ud800", "surrogate"),
        ({"\udc00": 1}, "surrogate"),
        (cycle, "itself"),
        (nested(65), "deeply"),
        (b"bytes", "Attachment"),
        (object(), "object"),
        (Model(value=object()), "object"),
        ({1: "a", "1": "b"}, "keys"),
        ({None: 1}, "key"),
        (Result(1, [b"bytes"]), "Attachment"),
    ]:
        outcome = await returning(value)
        assert (outcome.status, outcome.started, outcome.reason) == ("failed", "yes", "result_not_encodable")
        assert cause in outcome.message
    assert (await returning(1)).result == 1


async def test_whatever_a_handler_raises_is_a_failure(returning):
    for raised in [KeyError("x" * 9000), ValueError("\ud800"), SystemExit(2), StopIteration()]:
        outcome = await returning(raised)
        assert (outcome.status, outcome.reason) == ("failed", "handler_error")
        assert type(raised).__name__ in outcome.message


async def test_attachments_arrive_whole_up_to_the_limit_and_not_a_byte_over(returning):
    data = random.Random(0).randbytes(LIMIT - len("{}"))
    outcome = await returning(Result({}, [Attachment(data, "image/png", "screen.png")]))
    [attachment] = outcome.attachments
    assert (outcome.result, attachment.media_type, attachment.name) == ({}, "image/png", "screen.png")
    assert attachment.data == data

    for value in [Result({}, [Attachment(data + b"!", "image/png")]), "é" * (LIMIT // 2)]:
        outcome = await returning(value)
        assert (outcome.status, outcome.started, outcome.reason) == ("failed", "yes", "result_too_large")


async def test_an_attachment_alone_is_a_result(returning):
    outcome = await returning(Attachment(b"a,b", "text/csv; charset=utf-8"))
    assert (outcome.status, outcome.result, outcome.attachments[0].data) == ("succeeded", None, b"a,b")


def test_a_bad_attachment_is_refused_where_it_is_made():
    with pytest.raises(ValueError, match="media type"):
        Attachment(b"", "png")
    with pytest.raises(TypeError, match="bytes"):
        Attachment("text", "text/plain")
