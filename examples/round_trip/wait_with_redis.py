"""Waits for a call of client.py's tool with a plain Redis client, as a program in any language can.

python examples/round_trip/wait_with_redis.py ana
"""

import asyncio
import json
import os
import sys

import redis

from farcall import Dispatcher


async def submit(session: str) -> str:
    async with Dispatcher() as dispatcher:
        await dispatcher.wait_for_client(session, tool="list_folder", timeout=60)
        call_id = await dispatcher.submit(session, "list_folder", {"path": "."}, run_timeout=30)
        return dispatcher.outcome_key(call_id)


key = asyncio.run(submit(sys.argv[1]))
print(f"BLMOVE {key} {key} LEFT LEFT 60")

# From here on, only the key is needed. Moving the outcome onto its own list leaves it for other readers.
with redis.Redis.from_url(os.environ["FARCALL_REDIS_URL"], socket_timeout=None) as plain:
    stored = plain.blmove(key, key, 60, "LEFT", "LEFT")
if stored is None:
    sys.exit("No outcome within a minute. Is a gateway running?")
outcome = json.loads(stored)
print(outcome["status"], json.dumps(outcome["result"]))
