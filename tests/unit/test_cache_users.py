"""Whatever is cached by a user's input is bounded in bytes and in age."""

import gc
import weakref

import orjson
import pytest

from farcall import CallRequest, Policy
from farcall.adapters._portable_schema import rewrite
from farcall.base import cache
from farcall.policy.conditions import compile_condition
from farcall.schemas.patterns import compile_pattern
from farcall.store.memory import Memory, Seen
from tests.harness import eventually

POLICY = Policy.from_dict({"rules": [{"id": "all", "decision": "allow", "tool": "*"}]})


@pytest.mark.parametrize(
    "make",
    [
        lambda: compile_pattern("^a+$"),
        lambda: compile_condition("args.a == 1"),
        lambda: rewrite(b'{"type":"object"}'),
        lambda: POLICY._plan("read", "agent", None),
    ],
    ids=["a pattern", "a condition", "a portable schema", "a policy's plan"],
)
def test_it_is_kept_while_it_is_used_and_goes_when_it_is_not(make, monkeypatch):
    monkeypatch.setattr(cache, "_GENERATION_SECONDS", 0)
    first = make()
    for _ in range(3):
        cache.age_caches()
        assert make() is first
    cache.age_caches(), cache.age_caches()
    assert make() is not first


def test_short_patterns_that_compile_large_count_as_large():
    made = [weakref.ref(compile_pattern(rf"^\p{{L}}{{1,50}}{n}$")) for n in range(40)]
    assert 10 <= sum(each() is not None for each in made) <= 28


def test_large_schemas_push_out_the_portable_forms_of_earlier_ones():
    schemas = [orjson.dumps({"type": "object", "description": f"{n}" + "x" * 120_000}) for n in range(60)]
    made = [rewrite(each) for each in schemas]
    assert (rewrite(schemas[-1]) is made[-1], rewrite(schemas[0]) is made[0]) == (True, False)


def test_a_plan_belongs_to_its_policy_and_does_not_keep_it():
    request, strict = CallRequest("s1", "read"), Policy.from_dict({"rules": []})
    assert [each.evaluate(request).decision for each in (POLICY, strict)] == ["allow", "deny"]
    gone = weakref.ref(strict)
    del strict
    gc.collect()
    assert gone() is None


def test_what_a_process_remembers_for_recovery_is_bounded_in_bytes():
    memory, large = Memory(), Seen(0, bytes(1024 * 1024), 1)
    for name in ("policy", *map(str, range(100)), *["99"] * 100):
        memory.keep("document", name, large)
    kept = {name for name, _ in memory.by_partition("document", [0])[0]}
    assert kept == {"policy", *map(str, range(37, 100))}


async def test_a_process_forgets_the_tools_of_a_session_that_is_not_in_use(stack, monkeypatch):
    await stack.raw_client(tools=["t"])
    dispatcher = await stack.dispatcher()
    await dispatcher.submit("s1", "t")
    toolset = weakref.ref(dispatcher._parts.views.cached("s1").clients[0].toolset)
    monkeypatch.setattr(cache, "_GENERATION_SECONDS", 0)
    await eventually(lambda: toolset() is None)
