from types import SimpleNamespace

import pytest

from tests.adapters import loops
from tests.adapters.provider import Provider

QUIET = {
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "NO_PROXY": "127.0.0.1",
}


@pytest.fixture(autouse=True)
def frameworks_stay_on_loopback(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def stack(make_stack, redis_server):
    """One session needs few partitions, and each costs every dispatcher's start four scripts."""
    return await make_stack(redis_server, partitions=2)


@pytest.fixture
async def model(stack, monkeypatch):
    """The scripted provider, to which every SDK now points."""
    provider = Provider()
    url = (await stack.serve(provider.app)).url
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.setenv(name, f"{url}/v1")
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"):
        monkeypatch.setenv(name, url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.delenv("ANTHROPIC_CUSTOM_HEADERS", raising=False)
    return provider


@pytest.fixture
async def device(stack):
    """A client whose `pay` and `bank.pay` count their runs."""
    runs = []

    async def pay(arguments, call):
        runs.append((call.tool, arguments))
        return f"receipt {len(runs)}"

    return SimpleNamespace(client=await stack.client(tools={"pay": pay, "bank.pay": pay}), runs=runs, pay=pay)


@pytest.fixture
async def make_loop(stack, model):
    dispatcher = await stack.dispatcher()
    return lambda name, **options: loops.make(name, dispatcher, stack.session, **options)
