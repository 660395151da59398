"""A fault that the harness failed to make would let other tests pass for nothing."""

import asyncio
import sys

import pytest
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from tests.harness import Process


def once(url, **options):
    return redis.asyncio.Redis.from_url(url, retry=Retry(NoBackoff(), 0), **options)


async def test_a_dropped_reply_follows_a_request_that_was_carried_out(any_stack):
    proxy, key = await any_stack.proxy(any_stack.server), f"{any_stack.namespace}:count"
    dropped = proxy.drop_reply(b"INCR")
    async with once(proxy.url) as client:
        assert await client.set(key, 0, ex=60)
        with pytest.raises(redis.ConnectionError):
            await client.incr(key)
        assert dropped.is_set()
        assert await client.incr(key) == 2


async def test_a_black_hole_is_silent_and_a_refusal_is_not(stack):
    proxy = await stack.proxy(stack.server)
    async with once(proxy.url, socket_timeout=0.5) as client:
        proxy.black_hole()
        with pytest.raises(redis.TimeoutError):
            await client.ping()
        proxy.refuse()
        with pytest.raises(redis.ConnectionError):
            await client.ping()
    proxy.restore()
    async with once(proxy.url) as client:
        assert await client.ping()


@pytest.mark.parametrize("config, kept", [({}, None), ({"appendonly": "yes", "appendfsync": "always"}, b"1")])
async def test_a_killed_server_comes_back_with_what_it_synced(own_redis, config, kept):
    server = own_redis(**config)
    async with once(server.url) as client:
        await client.set("key", 1)
    await asyncio.to_thread(server.restart)
    async with once(server.url) as client:
        assert await client.get("key") == kept


@pytest.mark.parametrize("strict, code", [("0", 0), ("1", 1)])
async def test_a_missing_server_is_a_named_skip_unless_the_run_is_strict(tmp_path, strict, code):
    test = f"{__file__}::test_a_black_hole_is_silent_and_a_refusal_is_not"
    env = {"PATH": str(tmp_path), "FARCALL_TEST_STRICT": strict}
    run = Process(
        [sys.executable, "-m", "pytest", test, "--basetemp", tmp_path / "run"], tmp_path / "log", env
    )
    assert await run.wait() == code
    assert "redis-server is not installed" in run.output


async def test_a_raw_client_can_serve_a_call_on_every_backend(any_stack):
    dispatcher, raw = await any_stack.dispatcher(), await any_stack.raw_client(tools=["tool"])
    call_id = await dispatcher.submit(any_stack.session, "tool", {})
    assert await raw.finish(await raw.take(call_id=call_id), 42) == "accepted"
    assert (await dispatcher.wait(call_id)).result == 42
