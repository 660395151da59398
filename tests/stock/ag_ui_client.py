"""An app on Microsoft Agent Framework's client. It takes and prints what ag_ui_client.js does."""

import asyncio
import json
import logging
import sys

import httpx
from agent_framework import Message
from agent_framework_ag_ui import AGUIChatClient, state_carrier

ran, warnings = [], []


def get_user_location() -> dict:
    """Where the user is."""
    ran.append(["get_user_location", {}])
    return {"city": "Lisbon"}


async def echo(text: str) -> str:
    """Say it back."""
    ran.append(["echo", {"text": text}])
    return text


def pay(amount: int) -> dict:
    """Pay."""
    ran.append(["pay", {"amount": amount}])
    return {"paid": amount}


def wipe() -> str:
    """Delete everything."""
    ran.append(["wipe", {}])
    return "wiped"


def broken() -> str:
    """Fail."""
    ran.append(["broken", {}])
    raise RuntimeError("no signal")


async def take_turn(client, history, say, approve=None):
    turn, options = {"asked": [], "said": []}, {"tools": [get_user_location, echo, pay, wipe, broken]}
    ran.clear()
    history.append(Message("user", [say]))
    while True:
        response = await client.get_response(history, options=options)
        history += response.messages
        turn["said"] += [each.text for each in response.messages if each.role == "assistant" and each.text]
        warnings.extend(c.message for each in response.messages for c in each.contents if c.type == "error")
        interrupts = response.additional_properties["outcome"].get("interrupts", [])
        turn["asked"] += [{"message": each["message"], "ran": len(ran)} for each in interrupts]
        if not interrupts or approve is None:
            return turn | {"ran": list(ran)}
        options["resume"] = [
            {"interruptId": each["id"], "status": "resolved", "payload": {"approved": approve}}
            for each in interrupts
        ]


async def main(url, token, turns):
    heard = logging.Handler(logging.WARNING)
    heard.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger().addHandler(logging.NullHandler())
    for name in ("agent_framework.ag_ui", "agent_framework_ag_ui"):
        logging.getLogger(name).addHandler(heard)
    history = [Message("user", [state_carrier({"page": "/cart"})])]
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        client = AGUIChatClient(endpoint=url, http_client=http)
        report = [await take_turn(client, history, **turn) for turn in json.loads(turns)]
    print(json.dumps({"turns": report, "warnings": warnings}))


asyncio.run(main(*sys.argv[1:]))
