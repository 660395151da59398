"""The checker's rules for tenants, threads, edits, budgets and webhooks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple
from zlib import crc32

from chaos.actors.role import LARGE, PARTITIONS, USER, partition_of, tenant_of
from chaos.history import History, Violation, time_of
from chaos.journal import Entry
from farcall.budgets.charges import Owner

_RESOLUTIONS = {"approved": "granted", "approval_declined": "declined", "approval_expired": "expired"}
_USERS_HOME = crc32(Owner(None, "user", USER).prefix.encode()) % PARTITIONS
"""The partition that has the budget of the default tenant's user."""


def _kept_apart(history: History) -> Iterator[Violation]:
    """Whoever saw anything of a call saw it in the tenant, session and thread in which it was made."""

    def compare(key: str, what: str, seen: Entry, *, threads: bool = False) -> Iterator[Violation]:
        if not (asked := history.asked.get(key)):
            return
        if seen["place"] != asked["place"]:
            same = tenant_of(seen["place"]) == tenant_of(asked["place"])
            yield Violation(f"crossed {'sessions' if same else 'tenants'}", key, f"{what} in {seen['place']}")
        elif threads and seen["thread"] != asked["thread"]:
            yield Violation("crossed threads", key, f"{what} in {seen['thread']!r}")

    for key, asked in history.asked.items():
        place = asked["place"]
        for each in (*history.effects.get(key, ()), *history.outcomes.get(key, ())):
            if each.get("place", place) != place:
                yield from compare(key, f"an {each['kind']}", each)
        for call_id in history.call_ids(key):
            for event in history.events.get(call_id, ()):
                if event["place"] != place or event["thread"] != asked["thread"]:
                    # An event about a call that has ended has no thread.
                    yield from compare(key, event["type"], event, threads=bool(event["previous"]))
    for each in (each for approvals in history.approvals.values() for each in approvals):
        yield from compare(each["arguments"]["key"], "a person was asked", each, threads=True)
    for each in history.others["seen"]:
        yield from compare(each["key"], "its outcome could be read", each)
    for prompt in history.others["prompted"]:
        if asked_in := history.asked.get(prompt["key"]):
            for earlier in prompt["earlier"]:
                yield from compare(earlier, "a model was told of it", asked_in, threads=True)


def _edits(history: History) -> Iterator[Violation]:
    """That a person approved the arguments that ran is a rule of every approved call."""
    for key, effects in history.effects.items():
        asked = history.asked.get(key, {}).get("arguments", {})
        edited = asked.get("answer") == "edit"
        for effect in effects:
            if edited and effect["arguments"] == asked:
                yield Violation("edit ignored", key, "the original arguments ran")
            for outcome in history.outcomes.get(key, ()):
                told = outcome.get("edited")
                if outcome.get("result") == effect["mark"] and told != (
                    effect["arguments"] if edited else None
                ):
                    yield Violation("edit misreported", key, f"{effect['arguments']} ran, and not {told}")


class _Start(NamedTuple):
    """Redis started the call at some time between `earliest` and `latest`."""

    latest: float
    earliest: float
    amount: int
    key: str
    forgettable: bool


def _budgets(history: History) -> Iterator[Violation]:
    """It sums the amounts that handlers were given, over every window of one period."""
    limits = {each["tool"]: each for each in history.others["budget"]}
    started = {
        each["call_id"]: time_of(each["id"])
        for each in history.copied.values()
        if each["type"] == "call_started"
    }
    starts: dict[tuple[str, str], list[_Start]] = defaultdict(list)
    for key, effects in history.effects.items():
        for effect in effects:
            if (limit := limits.get(effect["tool"])) and (asked := history.asked.get(key)):
                place, at = effect["place"], started.get(effect["call_id"])
                owner = place if limit["by"] == "session" else f"{tenant_of(place) or ''}/{USER}"
                forgettable = _may_be_forgotten(history, asked, effect, limit["by"])
                starts[effect["tool"], owner].append(
                    _Start(
                        at or effect["at"], at or asked["at"], effect["arguments"]["amount"], key, forgettable
                    )
                )
    for (tool, owner), each in starts.items():
        limit, certain = limits[tool], [start for start in each if not start.forgettable]
        over = dict(_over(certain, limit))
        for key, total in over.items():
            yield Violation("over budget", key, f"{owner} spent {total} of {limit['max']} on {tool}")
        for key in dict(_over(each, limit)).keys() - over.keys():
            history.excuse("starts on spending that was lost with every gateway", key)


def _may_be_forgotten(history: History, asked: Entry, effect: Entry, by: str) -> bool:
    """Whether its charge may have been in lost writes, and every gateway that knew of it died with them."""
    place = asked["place"]
    held = by == "user" and not tenant_of(place)
    home = _USERS_HOME if held else partition_of(place)
    return any(
        loss["gateways_died"]
        and asked["at"] <= loss["crashed"]
        and loss["since"] <= effect["at"]
        # A call that Redis still has is charged when it is fenced. A hold's is charged only some time after that.
        and (held or effect["call_id"] not in history.events or _was_restored(history, effect["call_id"]))
        for loss in history.losses.get(home, ())
    )


def _was_restored(history: History, call_id: str) -> bool:
    """Whether Redis knows the call only from the key that its caller wrote back."""
    first = history.events[call_id][0]
    return (first["previous"], first["reason"]) == ("new", "state_lost")


def _over(starts: Iterable[_Start], limit: Entry) -> Iterator[tuple[str, int]]:
    """Each start that took the sum of those certainly within one period past the maximum."""
    window: list[tuple[float, int]] = []
    total = 0
    for start in sorted(starts):
        heappush(window, (start.earliest, start.amount))
        total += start.amount
        # An event's id can be a little later than the clock that its script read.
        while window and window[0][0] <= start.latest - limit["per"] + 0.25:
            total -= heappop(window)[1]
        if total > limit["max"]:
            yield start.key, total


def _promised(event: Entry) -> list[str]:
    """The types of webhook that are sent for an event by default."""
    closed = ["approval_closed"] if event["previous"] == "awaiting_approval" else []
    return [*closed, event["type"]] if event["type"] in ("approval_requested", "call_waiting") else closed


def _webhooks(history: History) -> Iterator[Violation]:
    for each in history.others["unsigned"]:
        yield Violation("unsigned webhook", each["message_id"], each["problem"])
    arrived, message_ids, subjects = set(), dict[tuple[str, str], str](), dict[str, tuple[str, str]]()
    for hook in history.others["webhook"]:
        subject, message_id, event = (
            (hook["id"], hook["type"]),
            hook["message_id"],
            history.copied.get(hook["id"]),
        )
        if hook["accepted"]:
            arrived.add(subject)
        if (message_ids.setdefault(subject, message_id), subjects.setdefault(message_id, subject)) != (
            message_id,
            subject,
        ):
            yield Violation("wrong webhook id", message_id, "a receiver could not drop repeats by it")
        if hook["resolution"] == "granted" and hook["call_id"] not in history.approvals:
            yield Violation("false webhook", hook["id"], "no person had approved it")
        if history.is_lost(hook["id"]):
            history.excuse("webhooks about lost events", message_id)
            if not event:
                continue
        if not event or not _tells_of(hook, event):
            yield Violation("false webhook", hook["id"], f"{hook}, and the trail has {event}")
    for event in (each for events in history.events.values() for each in events):
        for kind in _promised(event):
            if (event["id"], kind) not in arrived:
                yield Violation("missing webhook", event["id"], kind)


def _tells_of(hook: Entry, event: Entry) -> bool:
    closed = hook["type"] == "approval_closed"
    return (
        hook["type"] in _promised(event)
        and all(hook[name] == event[name] for name in ("call_id", "place", "thread", "state", "reason"))
        and hook["resolution"] == (_RESOLUTIONS.get(event["reason"], "withdrawn") if closed else None)
    )


RULES = (_kept_apart, _edits, _budgets, _webhooks)


def exercised(history: History) -> Counter[str]:
    """How much these rules had to check."""
    calls = [(history.asked[key], outcome) for key, outcome in history.calls() if key in history.asked]
    keys = Counter(asked["key"].partition("/")[2] for asked, _ in calls)
    limits = {each["tool"]: each["by"] for each in history.others["budget"]}
    counts = Counter(
        {
            "calls in a named tenant": sum(bool(tenant_of(asked["place"])) for asked, _ in calls),
            "keys used in two tenants": sum(count > 1 for count in keys.values()),
            "calls in a named thread": sum(bool(asked["thread"]) for asked, _ in calls),
            "edited calls that ran": sum(bool(each["edited"] and each["result"]) for _, each in calls),
            "large results": sum((each["result"] or "").startswith(LARGE) for _, each in calls),
            "webhooks": len({each["message_id"] for each in history.others["webhook"] if each["accepted"]}),
        }
    )
    for asked, outcome in calls:
        if (by := limits.get(asked["tool"])) and outcome["reason"] in ("ok", "limit_exceeded"):
            counts[f"calls that a {by}'s budget {'paid for' if outcome['reason'] == 'ok' else 'denied'}"] += 1
    return counts
