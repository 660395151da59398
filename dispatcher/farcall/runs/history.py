"""A thread's history, which is what the model is told. It may hold images, so it is read with plain commands."""

from typing import Any, Literal, NamedTuple, cast

from farcall.store.store import Store

_KEPT_BYTES = 16 * 1024 * 1024
_KEPT_ENTRIES = 1000
_PAGE = 32


class Entry(NamedTuple):
    """`user`, `partial` and `taken_back` hold text, `files` a list of file parts, and `late` a `PastCall`.

    The others are the worker's to encode.
    """

    kind: Literal["user", "files", "taken_back", "late", "partial", "response", "results"]
    body: bytes


async def read_history(store: Store, partition: int, chat: str, length: int) -> list[Entry]:
    key, history = store.layout.key("history", partition, chat=chat), []
    for start in range(0, length, _PAGE):
        for each in await store.command(partition, "LRANGE", key, start, start + _PAGE - 1):
            head, _, body = each.partition(b" ")
            history.append(Entry(cast(Any, head.partition(b":")[0].decode()), body))
    return history


def oldest_kept(history: list[Entry]) -> int:
    """The index of the first entry that stays. The current run's entries all do, and count toward no limit."""
    current = max((index for index, each in enumerate(history) if each.kind == "user"), default=0)
    size = 0
    for index in reversed(range(current)):
        size += len(history[index].body)
        if size > _KEPT_BYTES or current - index > _KEPT_ENTRIES:
            return index + 1
    return 0
