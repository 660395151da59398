"""How long an idle worker takes to ask the model. Run `python -m benchmarks.agent`, and nothing else meanwhile.

Redis, the gateway and the worker are processes of their own. The device and the mock provider share this
one, so that one clock times both ends.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from farcall_client import Client
from tests.harness import RedisServer, Stack
from tests.harness.mock_model import call
from tests.workers.rig import Rig, calling

TARGET_MS = 50
_TURNS = 5
"""Of each conversation, so that most requests carry some history."""

Sample = tuple[float, float]


async def _conversation(rig: Rig, session: str) -> list[Sample]:
    token = rig.stack.token(session=session, scopes=["tools", "chat"])
    client: Client = await rig.stack.client(token=token)
    parked, returned = asyncio.Event(), []
    client.chat.on_event(
        lambda event: event["type"] == "run" and event["run"]["state"] == "parked" and parked.set()
    )

    @client.tool
    async def look() -> str:
        await parked.wait()
        await asyncio.sleep(0.02)  # so that the worker's job has ended too
        returned.append(time.perf_counter())
        return "seen"

    await client.synced()
    await client.chat.follow()
    samples = []
    for _ in range(_TURNS):
        parked.clear()
        await asyncio.sleep(0.02)
        sent = time.perf_counter()
        await client.chat.ask("Look.")
        first, second = rig.model.requests[-2:]
        samples.append((first.at - sent, second.at - returned[-1]))
    await client.close()
    return samples


async def _measure(conversations: int, directory: Path) -> list[Sample]:
    async with AsyncExitStack() as exits:
        server = RedisServer(directory, appendonly="yes").start()
        exits.callback(server.kill)
        stack = Stack(server, directory)
        exits.push_async_callback(stack.close)
        rig = await Rig(stack, exits).started()
        rig.model.respond = calling(call("look"))
        await asyncio.gather(stack.gateway_process(), rig.worker_process())
        await _conversation(rig, "warm-up")
        return [each for n in range(conversations) for each in await _conversation(rig, f"s{n}")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent", description=__doc__)
    parser.add_argument("--conversations", type=int, default=40, help=f"of {_TURNS} turns each")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as directory,
        redirect_stdout(StringIO()),
    ):  # The stack prints its processes' logs.
        samples = asyncio.run(_measure(options.conversations, Path(directory)))
    print(f"| {len(samples)} turns, to the model's request | p50 ms | p95 ms |\n| --- | --- | --- |")
    medians = []
    for name, seconds in zip(
        ("from a message", "from a parked call's result"), zip(*samples, strict=True), strict=True
    ):
        cuts = statistics.quantiles([1000 * each for each in seconds], n=20)
        medians.append(cuts[9])
        print(f"| {name} | {cuts[9]:.1f} | {cuts[18]:.1f} |")
    if max(medians) > TARGET_MS:
        sys.exit(f"A median is over the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
