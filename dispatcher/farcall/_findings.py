"""What about a Redis server puts a promise at risk."""

from dataclasses import dataclass
from typing import Literal

from farcall._redis.confirmer import Durability
from farcall._redis.server import Server, syncs_every_write


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    level: Literal["error", "warning", "note"]
    """With an error, a promise can break or calls cannot start. A warning needs a crash to do harm."""
    message: str


def examine(server: Server, durability: str, *, fails_over: bool) -> list[Finding]:
    """The server's version, then its eviction, its persistence, and whether it can meet `durability`."""
    name = f"{server.product} {server.version or 'of an unknown version'}"
    if server.is_before(7, 0):
        version = Finding("too_old", "error", f"The server is {name}, and farcall needs 7.0 or newer.")
    else:
        version = Finding("version", "note", f"The server is {name}.")
    found = (
        version,
        _eviction(server),
        _persistence(server),
        _confirmation(server, Durability.read(durability), fails_over),
    )
    return [each for each in found if each]


def _eviction(server: Server) -> Finding | None:
    policy = server.settings.get("maxmemory-policy") or server.info.get("maxmemory_policy")
    if policy is None:
        return Finding("eviction_unknown", "note", "Redis does not say whether it evicts. It must not.")
    if policy == "noeviction" or (server.settings.get("maxmemory") or server.info.get("maxmemory")) == "0":
        return None
    message = f"When full, Redis evicts keys ({policy}), so a call can run twice. Set `maxmemory-policy noeviction`."
    return Finding("evicts", "error", message)


def _appends(server: Server) -> bool | None:
    said = server.settings.get("appendonly") or server.info.get("aof_enabled")
    return None if said is None else said in ("yes", "1")


def _persistence(server: Server) -> Finding | None:
    appends = _appends(server)
    if appends:
        return None
    if server.product == "fakeredis" or server.settings.get("save") == "":
        lost = "everything"
    elif appends is None:
        return Finding("persistence_unknown", "note", "Redis does not say whether it persists. It should.")
    else:
        lost = "all since its last snapshot"
    message = f"If Redis crashes it loses {lost}, and a call can then run twice. Set `appendonly yes`."
    return Finding("does_not_persist", "warning", message)


def _confirmation(server: Server, needs: Durability, fails_over: bool) -> Finding | None:
    replicas = int(server.info.get("connected_slaves", needs.replicas))
    lacks = ""
    if server.product == "fakeredis" and any(needs):
        lacks = "a real server"
    elif needs.disk and server.is_before(7, 2) and not syncs_every_write(server.settings):
        lacks = (
            "Redis 7.2, or else `appendfsync always` and `no-appendfsync-on-rewrite no`, readable by CONFIG"
        )
    elif needs.disk and (_appends(server) is False or server.settings.get("appendfsync") == "no"):
        lacks = "`appendonly yes`, and `appendfsync` at `always` or `everysec`"
    elif replicas < needs.replicas:
        lacks = f"{needs.replicas} replicas, and {replicas} are connected"
    if lacks:
        return Finding("cannot_confirm", "error", f"No call can start: this durability needs {lacks}.")
    if any(needs) and replicas > needs.replicas and (fails_over or needs.replicas):
        message = (
            f"Claims are confirmed on {needs.replicas} of {replicas} replicas. If another is promoted, a call "
            f"can run twice. Put `replicas:{replicas}` in the durability setting."
        )
        return Finding("replicas_unconfirmed", "warning", message)
    return None
