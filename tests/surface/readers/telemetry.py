"""Metrics as a gateway serves them, and the names of spans and their attributes."""

import asyncio

import httpx
from prometheus_client.parser import text_string_to_metric_families

from farcall.testing import MemoryStack
from farcall_gateway import Gateway, GatewaySettings, mint_token
from tests.surface.readers.product import PACKAGES, matches, sources

_SECRET = "s" * 32


def facts():
    for family in text_string_to_metric_families(asyncio.run(_scrape())):
        yield f"metric {family.name}: {family.type}"
        for sample in family.samples:
            yield f"metric {sample.name} has labels {{{', '.join(sorted(sample.labels))}}}"
            if "le" in sample.labels:
                yield f"metric {sample.name} has the bound {sample.labels['le']}"

    source = sources(*PACKAGES)
    yield from (f"span {name}" for name in matches(r'_span\(\s*"(farcall\.\w+)"', source))
    for pattern in (r'"(farcall\.\w+)":', r'set_attribute\(\s*"([\w.]+)"'):
        yield from (f"span attribute {name}" for name in matches(pattern, source))


async def _scrape():
    """After a denial, since a counter with no sample shows no labels."""
    async with MemoryStack('rules: [{tool: "*", decision: deny}]') as stack:
        await stack.client({"tool": lambda arguments, call: None})
        await stack.dispatcher.call(stack.session, "tool")
        headers = {"Authorization": f"Bearer {mint_token(_SECRET, user='ana', scopes=['ops:read'])}"}
        async with (
            Gateway(GatewaySettings(secret=_SECRET), dispatcher=stack.dispatcher) as gateway,
            httpx.AsyncClient(transport=httpx.ASGITransport(gateway.app), headers=headers) as http,
        ):
            return (await http.get("http://gateway/metrics")).raise_for_status().text
