"""Every Redis key, spelt once, and the partitions that hold them. All of this is the stored format."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import count
from secrets import token_hex
from typing import NamedTuple
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from farcall.base.errors import InvalidRequest
from farcall.model.tenants import scoped, split

FORMAT = 2
DEFAULT_PARTITIONS = 16

HOSTS = "*"
"""The client group of the processes that run guarded functions. Every other group is one session's clients."""

LARGE_VALUE_BYTES = 64 * 1024
"""A session's values over this size go to and from Redis one at a time, and past Lua where they can."""


class Key(NamedTuple):
    template: str
    type: str


KEYS = {
    "settings": Key("settings", "string"),
    "upkeep": Key("upkeep", "hash"),
    "call": Key("call:{call_id}", "string"),
    "payload": Key("payload:{call_id}", "string"),
    "outcome": Key("outcome:{call_id}", "list"),
    "outcome_copy": Key("outcome_copy:{call_id}", "list"),
    "late": Key("late:{call_id}", "string"),
    "key": Key("key:{digest}", "string"),
    "alias": Key("alias:{digest}", "string"),
    "due": Key("due", "zset"),
    "open": Key("open:{group}", "zset"),
    "open_bytes": Key("open_bytes:{session}", "string"),
    "stored": Key("stored:{session}", "string"),
    "retained": Key("retained:{session}", "string"),
    "refusals": Key("refusals:{session}", "string"),
    "clients": Key("clients:{group}", "zset"),
    "client": Key("client:{group}:{instance}", "hash"),
    "toolset": Key("toolset:{digest}", "hash"),
    "withdrawn": Key("withdrawn:{group}", "zset"),
    "revision": Key("revision:{group}", "string"),
    "labels": Key("labels:{session}", "string"),
    "thread_labels": Key("thread_labels:{session}", "hash"),
    "outside_threads": Key("outside_threads:{session}", "set"),
    "sources": Key("sources:{session}", "hash"),
    "erased": Key("erased:{session}", "string"),
    "members": Key("members:{session}", "set"),
    "user_sessions": Key("user_sessions:{tenant}:{user}", "zset"),
    "tenant_sessions": Key("tenant_sessions:{tenant}", "zset"),
    "members_due": Key("members_due", "zset"),
    "tenant_runs": Key("tenant_runs:{tenant}", "set"),
    "all_runs": Key("all_runs", "set"),
    "usage": Key("usage:{day}", "hash"),
    "budget": Key("budget:{name}", "string"),
    "budgets": Key("budgets", "zset"),
    "budgets_due": Key("budgets_due", "zset"),
    "budget_erased": Key("budget_erased:{digest}", "string"),
    "hold": Key("hold:{id}", "string"),
    "counted": Key("counted:{id}", "string"),
    "leases": Key("leases", "zset"),
    "heartbeats": Key("heartbeats", "zset"),
    "processes": Key("processes", "zset"),
    "process_clients": Key("process_clients:{process}", "set"),
    "inbox": Key("inbox:{process}", "stream"),
    "watchers": Key("watchers:{session}", "zset"),
    "approval": Key("approval:{approval_id}", "string"),
    "thread_grants": Key("thread_grants:{session}", "hash"),
    "approvals": Key("approvals:{session}", "zset"),
    "all_approvals": Key("all_approvals", "zset"),
    "document": Key("document:{name}", "string"),
    "stamp": Key("stamp:{name}", "string"),
    "versions": Key("versions:{name}", "list"),
    "changed": Key("changed", "zset"),
    "unspread": Key("unspread", "zset"),
    "revoked": Key("revoked:{subject}:{name}", "string"),
    "once": Key("once:{operation}", "string"),
    "staged_list": Key("staged_list:{name}", "list"),
    "staged_string": Key("staged_string:{name}", "string"),
    "run": Key("run:{run_id}", "hash"),
    "sent": Key("sent:{digest}", "string"),
    "run_input": Key("run_input:{run_id}", "hash"),
    "draft": Key("draft:{run_id}", "string"),
    "reasoning": Key("reasoning:{run_id}", "string"),
    "step": Key("step:{run_id}", "hash"),
    "run_calls": Key("run_calls:{run_id}", "set"),
    "runs": Key("runs:{chat}", "list"),
    "session_runs": Key("session_runs:{session}", "list"),
    "threads": Key("threads:{session}", "zset"),
    "thread": Key("thread:{chat}", "hash"),
    "parts": Key("parts:{chat}", "hash"),
    "files": Key("files:{chat}", "hash"),
    "turns": Key("turns:{chat}", "zset"),
    "effects": Key("effects:{chat}", "list"),
    "late_results": Key("late_results:{chat}", "list"),
    "history": Key("history:{chat}", "list"),
    "messages": Key("messages:{chat}", "stream"),
    "feed": Key("feed:{chat}", "stream"),
    "wakeups": Key("wakeups:{agent}", "zset"),
    "waking": Key("waking:{agent}", "zset"),
    "run_deadlines": Key("run_deadlines", "zset"),
    "workers": Key("workers:{agent}", "zset"),
    "agents": Key("agents", "zset"),
    "tally": Key("tally", "hash"),
    "tally_open": Key("tally_open", "hash"),
    "execution": Key("execution:{id}", "hash"),
    "script": Key("script:{id}", "string"),
    "journal": Key("journal:{id}", "list"),
    "executions": Key("executions:{session}", "zset"),
    "executions_due": Key("executions_due", "zset"),
    "script_workers": Key("script_workers", "zset"),
    "cached_execution": Key("cached_execution:{digest}", "string"),
    "script_cache": Key("script_cache:{chat}", "hash"),
    "request_client": Key("request_client:{session}:{id}", "string"),
    "request_clients": Key("request_clients:{session}", "zset"),
    "webhooks": Key("webhooks", "hash"),
    "webhook_backlog": Key("webhook_backlog", "zset"),
    "webhook_new": Key("webhook_new", "zset"),
    "webhook_turns": Key("webhook_turns", "hash"),
    "webhook_due": Key("webhook_due", "zset"),
    "webhook_failures": Key("webhook_failures", "hash"),
    "webhook_senders": Key("webhook_senders", "zset"),
    "events": Key("events", "stream"),
    "event_index": Key("event_index", "stream"),
}
"""docs/storage.md says what each holds, and when it is removed."""

_SESSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@=+|-]{0,127}")
_ID = re.compile(r"[carx]_([0-9a-f]{2})[0-9a-f]{24}")


def check_session(session: str) -> str:
    if not isinstance(session, str) or not _SESSION.fullmatch(session):
        raise InvalidRequest(
            "A session id is 1 to 128 letters, digits and ._:@=+|- and starts with a letter or digit, "
            f"but got {session!r:.140}."
        )
    return session


def stored_session(tenant: str | None, session: str) -> str:
    """The name under which a session is stored, from the one that a caller gave."""
    return scoped(tenant, check_session(session))


def layout_key(namespace: str) -> str:
    """String, kept: the stored format and the number of partitions."""
    return f"{namespace}:{{layout}}"


def queue_key(namespace: str, agents: list[str]) -> str:
    """Sorted set, removed when empty: arq's queue for the workers that serve exactly these agents."""
    return f"{namespace}:queue:{','.join(sorted(agents))}"


@cache
def _tag(partition: int, partitions: int) -> str:
    """A tag whose slot is in the middle half of this partition's equal share, to fill a cluster evenly."""
    share = REDIS_CLUSTER_HASH_SLOTS / partitions
    tags = (f"{partition}.{n}" for n in count())
    return next(tag for tag in tags if abs(key_slot(tag.encode()) - (partition + 0.5) * share) <= share / 4)


class Layout:
    """A namespace's partitions, and the key prefix of each."""

    def __init__(self, namespace: str, partitions: int) -> None:
        self.partitions = range(partitions)
        self.prefixes = [f"{namespace}:{{{_tag(each, partitions)}}}:" for each in self.partitions]

    def key(self, name: str, partition: int, /, **parts: str) -> str:
        return self.prefixes[partition] + KEYS[name].template.format(**parts)

    def partition(self, name: str) -> int:
        """The partition of a session, or a document's home partition. All of a named tenant's is in one."""
        return crc32((split(name)[0] or name).encode()) % len(self.partitions)

    def within(self, within: str) -> Sequence[int]:
        """The partitions of a session, of a whole tenant, or of everyone."""
        return self.partitions if within in ("", "/") else [self.partition(within)]

    def holding(self, name: str) -> Sequence[int]:
        """The partitions that have a copy of a document, or of anything else that a tenant's sessions share."""
        return [self.partition(name)] if split(name)[0] else self.partitions

    def partition_of_id(self, identifier: str) -> int | None:
        """The partition that a call's or an approval's id names, or None if farcall cannot have made it."""
        match = _ID.fullmatch(identifier) if isinstance(identifier, str) else None
        partition = int(match[1], 16) if match else None
        return partition if partition in self.partitions else None


def new_call_id(partition: int, random: bytes) -> str:
    """From 12 random bytes."""
    return f"c_{partition:02x}{random.hex()}"


def new_run_id(partition: int) -> str:
    return f"r_{partition:02x}{token_hex(12)}"


def new_execution_id(partition: int) -> str:
    return f"x_{partition:02x}{token_hex(12)}"


def new_approval_id(partition: int) -> str:
    return f"a_{partition:02x}{token_hex(12)}"
