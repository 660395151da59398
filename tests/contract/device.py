"""The contract's device on the Python client. device.mjs is its twin."""

import asyncio
import base64
import json
import os
import signal
from pathlib import Path

from farcall_client import Attachment, Client, ClientError, Result


async def main(config):
    directory, name = Path(config["directory"]), config["name"]

    def record(event, **details):
        with open(directory / "events.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps({"event": event, "name": name, **details}).encode() + b"\n")

    async def echo(arguments, call):
        return arguments

    async def fail(arguments, call):
        raise RuntimeError("the tool failed")

    async def gated(arguments, call):
        call.progress(1, total=2, message="half way")
        while not (directory / f"release-{name}-all").exists():
            await asyncio.sleep(0.01)
        return name

    async def file(arguments, call):
        data = base64.b64decode(arguments["seed"]) * arguments["times"]
        return Result(None, [Attachment(media_type="image/png", data=data, name="shot.png")])

    async def not_a_number(arguments, call):
        return {"value": float("nan")}

    async def withdraw(arguments, call):
        client.remove_tool("echo")

    client = Client(
        config["urls"],
        lambda: (directory / f"token-{name}").read_text(),
        transport=config["transport"],
        connect_timeout=30,
        on_approval=lambda approval: approval.arguments.get("approve"),
    )
    for handler in (echo, fail, gated, file, not_a_number, withdraw):
        client.add_tool(handler.__name__, handler)
    client.add_tool("safe_gated", gated, retry_safe=True)
    client.on_connected(lambda: record("connected", client=client.id, transport=client.transport))
    client.on_call_started(lambda call: record("started", call_id=call.id, tool=call.tool))
    client.on_call_ended(lambda call, error: record("ended", call_id=call.id))

    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    try:
        async with client:
            await stop.wait()
    except ClientError as error:
        record("error", code=error.code, message=str(error))


asyncio.run(main(json.loads(os.environ["DEVICE"])))
