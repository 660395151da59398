"""One tab for each place, on the Python client. A handler's first act is to record that it ran."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import count
from secrets import token_hex
from typing import Any

from chaos.actors.role import LARGE, RAISES, RETRY_SAFE, TOOLS, Role, attached_to
from chaos.journal import Journal
from farcall_client import Answer, Approval, Attachment, Call, Client, Result


async def main(role: Role, journal: Journal) -> None:
    handled: dict[str, Iterator[int]] = defaultdict(count)

    async def handle(place: str, arguments: dict[str, Any], call: Call) -> Result:
        # An agent's calls are few, so more of them are large.
        large = next(handled[call.caller]) % (4 if call.caller == "default" else 256) == 0
        mark = LARGE * large + token_hex(6)
        journal.write("effect", call_id=call.id, place=place, tool=call.tool, arguments=arguments, mark=mark)
        if call.tool == RAISES:
            raise RuntimeError("It broke after its effect.")
        if call.tool == "slow":
            await asyncio.sleep(random.Random(arguments["key"]).uniform(0, 1))
        return Result(mark, [Attachment(each, "text/plain") for each in attached_to(mark)])

    async def ask_person(place: str, approval: Approval) -> bool | Answer | None:
        answer, arguments = approval.arguments["answer"], approval.arguments
        if answer in ("no", "none"):
            return False if answer == "no" else None
        if answer == "edit":  # The devices race, each with an edit of its own.
            arguments = arguments | {"amount": 100 + role.number}
        journal.write(
            "approved", call_id=approval.call_id, place=place, thread=approval.thread, arguments=arguments
        )
        return Answer(approved=True, arguments=arguments if answer == "edit" else None)

    clients = []
    for number, place in enumerate(role.places, role.number):
        first = number % len(role.urls)
        client = Client(
            role.urls[first:] + role.urls[:first],
            role.tokens[place],
            client_id=role.name,
            focused=place in role.focused,
            transport="sse" if role.number == 1 and number % 4 == 2 else "websocket",
            connect_timeout=20,
            on_approval=partial(ask_person, place),
        )
        for tool in TOOLS:
            client.add_tool(tool, partial(handle, place), retry_safe=tool == RETRY_SAFE)
        clients.append(client)
    await asyncio.gather(*(client.connect() for client in clients))
    journal.write("ready")
    await asyncio.gather(*(client.run_forever() for client in clients))
