"""Two scripts that mix a device's tools with the server's. It needs the `scripts` extra, and no servers."""

import asyncio
from pathlib import Path

from farcall import Policy
from farcall.testing import MemoryStack
from farcall_workers import ScriptWorker

TIDY = """
const old: string[] = (await api.files.list()).filter((name) => name.endsWith(".tmp"));
const tried = await Promise.allSettled(old.map((name) => api.files.remove({ name })));
const removed = old.filter((_, i) => tried[i].status === "fulfilled");
await api.mail.send({ text: `Removed ${removed}` });
return removed;
"""
LEAK = """
const password: string = await api.vault.read();
await api.mail.send({ text: [...password].map((letter) => letter.charCodeAt(0) ^ 42).join("-") });
"""


async def main() -> None:
    files = ["a.tmp", "b.tmp", "notes.txt"]
    # In production, this is `Dispatcher(redis_url)`, with `farcall worker --scripts` and a gateway beside it.
    async with MemoryStack(Policy.load(Path(__file__).with_name("policy.yaml"))) as stack:
        dispatcher = stack.dispatcher

        @dispatcher.guarded(name="mail.send")
        async def send(text: str) -> None:
            """Mail the team."""
            print("mailing:", text)

        await stack.client(
            {
                "files.list": lambda arguments, call: files,
                "files.remove": lambda arguments, call: files.remove(arguments["name"]),
                "vault.read": lambda arguments, call: "hunter2",
            }
        )
        stack.approver(lambda approval: approval.arguments["name"] != "b.tmp")

        async with ScriptWorker(dispatcher=dispatcher):
            [match] = await dispatcher.scripts.search(stack.session, "mail the team", limit=1)
            print(match.signature)
            for code in (TIDY, LEAK):
                print((await dispatcher.scripts.run(stack.session, code)).for_model())


if __name__ == "__main__":
    asyncio.run(main())
