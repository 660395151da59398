"""Tools from typed functions, and changes to them, through a real gateway."""

import asyncio
import dataclasses
import datetime
import functools
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from farcall_client import Call, Client, ClientError, Consent, ToolRefused


class Place(BaseModel):
    name: str
    visited: datetime.date


@dataclasses.dataclass
class Trip:
    stops: list[Place]


async def echo(arguments, call):
    return arguments


async def names(dispatcher, stack):
    return sorted(tool.name for tool in await dispatcher.tools(stack.session))


async def test_a_typed_function_declares_its_schemas(stack):
    dispatcher, client = await stack.dispatcher(), await stack.client(connect=False)

    @client.tool(
        name="geo.find", effect="read", retry_safe=True, timeout=1.5, consent=Consent("May I?", ["geo"])
    )
    async def find(
        call: Call,
        near: Annotated[str, Field(description="A town.")],
        unit: Literal["km", "mi"] = "km",
        limit: int = Field(3, ge=1),
    ) -> list[float]:
        """Find places."""

    async with client:
        [tool] = await dispatcher.tools(stack.session)
    assert (tool.name, tool.description, tool.effect) == ("geo.find", "Find places.", "read")
    assert (tool.retry_safe, tool.timeout, tool.consent.categories) == (True, 1.5, ("geo",))
    assert tool.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["near"],
        "properties": {
            "near": {"type": "string", "description": "A town."},
            "unit": {"type": "string", "enum": ["km", "mi"], "default": "km"},
            "limit": {"type": "integer", "minimum": 1, "default": 3},
        },
    }
    assert tool.output_schema == {"type": "array", "items": {"type": "number"}}


async def test_arguments_arrive_as_the_hinted_types(stack):
    dispatcher, client = (
        await stack.dispatcher(caller="planner"),
        await stack.client(context={"page": "/map"}),
    )
    seen = []

    @client.tool
    def plan(
        place: "Place",
        /,
        schema: tuple[int, int],
        _id=None,
        *,
        call: Call,
        tags: Annotated[list[str], Field(default_factory=list)],
    ) -> Trip:
        seen.extend([place, schema, _id, tags, call.id, call.tool, call.caller, call.context])
        return Trip([place])

    await client.synced()
    place = {"name": "Oslo", "visited": "2024-02-29"}
    outcome = await dispatcher.call(stack.session, "plan", {"place": place, "schema": [1, 2], "_id": 7})
    assert outcome.result == {"stops": [place]}
    assert seen == [Place(**place), (1, 2), 7, [], outcome.call_id, "plan", "planner", {"page": "/map"}]


async def test_any_callable_can_be_a_handler(stack):
    class Handler:
        async def __call__(self, arguments, call):
            return arguments

        def method(self, n: int):
            return {"n": n}

    async def repeat(times: int, n: int):
        """Multiply."""
        return {"n": n * times}

    tools = {
        "object": Handler(),
        "partial": functools.partial(echo),
        "lambda": lambda arguments, call: echo(arguments, call),
    }
    dispatcher, client = await stack.dispatcher(), await stack.client(tools=tools)
    client.tool(Handler().method)
    client.tool(functools.partial(repeat, 1))
    await client.synced()
    for name in [*tools, "method", "repeat"]:
        assert (await dispatcher.call(stack.session, name, {"n": 1})).result == {"n": 1}
    assert {tool.description for tool in await dispatcher.tools(stack.session)} == {"", "Multiply."}


async def test_tools_change_while_connected_from_any_thread(stack):
    dispatcher, client = await stack.dispatcher(), await stack.client(tools={"old": echo})
    await asyncio.gather(*(asyncio.to_thread(client.add_tool, f"t{n}", echo) for n in range(10)))
    await asyncio.to_thread(client.remove_tool, "old")
    await client.synced()
    assert await names(dispatcher, stack) == [f"t{n}" for n in range(10)]
    assert (await dispatcher.call(stack.session, "t9", {"a": 1})).result == {"a": 1}
    assert (await dispatcher.call(stack.session, "old", {})).status == "invalid"


async def test_a_refused_tool_raises_once_and_harms_no_other(stack):
    dispatcher, client = await stack.dispatcher(), await stack.client()
    client.add_tool("bad", echo, input_schema={"type": "nonsense"})
    client.add_tool("good", echo)
    with pytest.raises(ToolRefused, match="bad") as raised:
        await client.synced()
    assert raised.value.tools == {"bad": "invalid_tool"}
    await client.synced()
    assert await names(dispatcher, stack) == ["good"]


async def test_opening_raises_for_a_refused_tool(stack):
    client = await stack.client(tools={"no spaces": echo}, connect=False)
    with pytest.raises(ToolRefused, match="no spaces"):
        await client.connect()
    assert not client.connected


async def test_context_and_focus_reach_the_gateway(stack):
    dispatcher = await stack.dispatcher()
    first = await stack.client(tools={"who": lambda arguments, call: call.context}, client_id="first")
    await stack.client(tools={"who": lambda arguments, call: call.context}, context={"page": "/second"})
    assert (await dispatcher.call(stack.session, "who", {})).result == {"page": "/second"}
    first.set_context({"page": "/first"})
    first.focus()
    await first.synced()
    assert (await dispatcher.call(stack.session, "who", {})).result == {"page": "/first"}
    contexts = {client.id: client.context for client in await dispatcher.clients(stack.session)}
    assert contexts["first"] == {"page": "/first"}


async def test_a_refused_context_raises_and_leaves_none_on_either_side(stack):
    dispatcher = await stack.dispatcher()
    client = await stack.client(tools={"who": lambda arguments, call: call.context}, context={"page": "/a"})
    client.set_context({"page": "x" * 2_000_000})
    with pytest.raises(ClientError, match="context"):
        await client.synced()
    assert (await dispatcher.call(stack.session, "who", {})).result == {}
    assert [each.context for each in await dispatcher.clients(stack.session)] == [{}]


def test_a_mistake_in_a_declaration_is_named_at_once():
    client = Client("http://127.0.0.1:1", "token")
    with pytest.raises(TypeError, match=r"\*\*options"):
        client.tool(lambda **options: None)
    with pytest.raises(TypeError, match="name="):
        client.tool("a name")
    with pytest.raises(TypeError, match="efect"):
        client.tool(efect="pay")(lambda: None)
    with pytest.raises(ValueError, match="timeout"):
        client.add_tool("tool", echo, timeout=0)
    with pytest.raises(ValueError, match="NaN"):
        client.set_context({"zoom": float("nan")})
