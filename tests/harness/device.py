"""The program of a client process. It records what happens in a file, outside the product.

| tool | does |
| --- | --- |
| `echo` | returns its arguments |
| `effect` | returns `{"name": this process's name, "arguments": ...}` |
| `gated` | waits for `release()`, then returns as `effect` does; stops when cancelled |
| `stubborn` | the same, but ignores cancellation |
| `hang` | never returns, and ignores cancellation |
| `fail` | raises |
| `safe_echo`, `safe_gated` | retry-safe twins |

Events: `ready`, `connected`, `disconnected`, and for each run `started`, `cancelled` and `ended`.
"""

import asyncio
import json
import os
import signal
from pathlib import Path

from farcall_client import Client


async def main(config):
    directory, name = Path(config["directory"]), config["name"]

    def record(event, **details):
        # One append of one line, so that processes can share the file and kill -9 loses nothing.
        with open(directory / "events.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps({"event": event, "name": name, **details}).encode() + b"\n")

    async def echo(arguments, call):
        return arguments

    async def effect(arguments, call):
        return {"name": name, "arguments": arguments}

    async def fail(arguments, call):
        raise RuntimeError("the tool failed")

    def waiter(*, releasable, cancellable):
        async def wait(arguments, call):
            gates = [directory / f"release-{name}-{which}" for which in (call.id, "all")]
            while not (releasable and any(gate.exists() for gate in gates)):
                try:
                    await asyncio.sleep(0.01)
                except asyncio.CancelledError:
                    record("cancelled", call_id=call.id)
                    if cancellable:
                        raise
            return await effect(arguments, call)

        return wait

    gated = waiter(releasable=True, cancellable=True)
    handlers = {
        "echo": echo,
        "effect": effect,
        "gated": gated,
        "stubborn": waiter(releasable=True, cancellable=False),
        "hang": waiter(releasable=False, cancellable=False),
        "fail": fail,
        "safe_echo": echo,
        "safe_gated": gated,
    }
    client = Client(config["urls"], config["token"], **config["options"])
    for tool, declared in (config["tools"] or {tool: {} for tool in handlers}).items():
        kind = declared.pop("handler", tool)
        client.add_tool(tool, handlers[kind], **{"retry_safe": kind.startswith("safe_")} | declared)
    client.on_connected(lambda: record("connected", client=client.id))
    client.on_disconnected(lambda error: record("disconnected", code=error.code))
    client.on_call_started(lambda call: record("started", call_id=call.id, tool=call.tool))
    client.on_call_ended(lambda call, error: record("ended", call_id=call.id, tool=call.tool))

    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with client:
        record("ready", client=client.id)
        await stop.wait()
    os._exit(0)  # asyncio.run would wait for `hang`.


if __name__ == "__main__":
    asyncio.run(main(json.loads(os.environ["DEVICE"])))
