"""Counts outcomes by tool, live, with a plain Redis client and nothing of farcall's."""

import os
from collections import Counter

import redis

url = os.environ.get("FARCALL_REDIS_URL", "redis://127.0.0.1:6379")
namespace = os.environ.get("FARCALL_NAMESPACE", "farcall")
r = redis.Redis.from_url(url, decode_responses=True, protocol=2, socket_timeout=10)
positions = dict.fromkeys(r.scan_iter(f"{namespace}:{{*}}:events", count=1000, _type="stream"), "0")
if not positions:
    raise SystemExit(f"Nothing has used the namespace {namespace} yet.")

outcomes = Counter()
while True:
    for stream, entries in r.xread(positions, count=1000, block=2000):
        positions[stream] = entries[-1][0]
        outcomes.update(
            (event["tool"], event["state"]) for _, event in entries if event["type"] == "call_ended"
        )
        print(", ".join(f"{tool} {state}: {n}" for (tool, state), n in outcomes.most_common(8)), flush=True)
