"""One tab for each session, on the Python client. A handler's first act is to record that it ran."""

import asyncio
import random
from secrets import token_hex
from typing import Any

from chaos.actors.role import RAISES, RETRY_SAFE, TOOLS, Role, play
from chaos.journal import Journal
from farcall_client import Approval, Call, Client


async def main(role: Role, journal: Journal) -> None:
    async def handle(arguments: dict[str, Any], call: Call) -> str:
        mark = token_hex(6)
        journal.write("effect", call_id=call.id, tool=call.tool, arguments=arguments, mark=mark)
        if call.tool == RAISES:
            raise RuntimeError("It broke after its effect.")
        if call.tool == "slow":
            await asyncio.sleep(random.Random(arguments["key"]).uniform(0, 1))
        return mark

    async def ask_person(approval: Approval) -> bool | None:
        answer = approval.arguments["answer"]
        if answer == "yes":
            journal.write("approved", call_id=approval.call_id, arguments=approval.arguments)
        return None if answer == "none" else bool(answer == "yes")

    clients = [
        Client(
            role.urls[number % len(role.urls) :] + role.urls[: number % len(role.urls)],
            role.tokens[session],
            client_id=role.name,
            focused=session in role.focused,
            transport="sse" if role.sse else "websocket",
            connect_timeout=20,
            on_approval=ask_person,
        )
        for number, session in enumerate(role.sessions)
    ]
    for client in clients:
        for tool in TOOLS:
            client.add_tool(tool, handle, retry_safe=tool == RETRY_SAFE)
    await asyncio.gather(*(client.connect() for client in clients))
    journal.write("ready")
    await asyncio.gather(*(client.run_forever() for client in clients))


if __name__ == "__main__":
    play(main)
