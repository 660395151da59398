"""How long a warm worker takes over a trivial script. Run `python -m benchmarks.script`, and nothing else meanwhile.

Redis, the gateway and the worker are processes of their own, and so is the worker's sandbox. The caller and the
device share this one. Each script is new code, in a new instance of the engine.
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import RedisServer, Stack

TARGET_MS = 50
_WARM_UP = 5
_TRIVIAL = "const n: number = {}; return n"
_ONE_CALL = "return (await api.client.echo({{ n: {} }})).n"
_TRIVIAL_ROWS = ("trivial, from the library", "trivial, over ATP")


async def _time(run: Callable[[str], Awaitable[object]], code: str, scripts: int) -> list[float]:
    samples = []
    for n in range(_WARM_UP + scripts):
        began = time.perf_counter()
        result = await run(code.format(n))
        samples.append(1000 * (time.perf_counter() - began))
        if result != n:
            sys.exit(f"A script gave {result!r}, and not {n}.")
    return samples[_WARM_UP:]


async def _measure(scripts: int, directory: Path) -> dict[str, list[float]]:
    async with AsyncExitStack() as exits:
        server = RedisServer(directory, appendonly="yes").start()
        exits.callback(server.kill)
        stack = Stack(server, directory)
        exits.push_async_callback(stack.close)
        dispatcher = await stack.dispatcher()
        worker = stack.command("worker", "--scripts")
        await stack.gateway_process()
        await worker.until(lambda: "scripts_ready" in worker.output)
        await stack.client(tools={"echo": lambda arguments, call: arguments})
        first = await stack.http(token=stack.token(scopes=["call", "tools"]))
        http = await stack.http(token=(await first.post("/atp/api/init", json={})).json()["token"])

        async def by_library(code: str) -> object:
            return (await dispatcher.scripts.run(stack.session, code)).result

        async def by_atp(code: str) -> object:
            return (await http.post("/atp/api/execute", json={"code": code})).json().get("result")

        return {
            _TRIVIAL_ROWS[0]: await _time(by_library, _TRIVIAL, scripts),
            _TRIVIAL_ROWS[1]: await _time(by_atp, _TRIVIAL, scripts),
            "one call to a client, from the library": await _time(by_library, _ONE_CALL, scripts),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.script", description=__doc__)
    parser.add_argument("--scripts", type=int, default=200, help="for each row, one after another")
    options = parser.parse_args()
    if options.scripts < 2:
        parser.error("--scripts must be at least 2")
    # The stack prints its processes' logs.
    with TemporaryDirectory() as directory, redirect_stdout(StringIO()):
        rows = asyncio.run(_measure(options.scripts, Path(directory)))
    print(f"| {options.scripts} scripts, to the result | p50 ms | p95 ms |\n| --- | --- | --- |")
    for name, samples in rows.items():
        cuts = statistics.quantiles(samples, n=20)
        print(f"| {name} | {cuts[9]:.1f} | {cuts[18]:.1f} |")
    if max(statistics.median(rows[name]) for name in _TRIVIAL_ROWS) > TARGET_MS:
        sys.exit(f"A trivial script's median is over the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
