"""Holds the journals of a run to the five promises, and demands progress."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from chaos.actors.caller import CHAT
from chaos.actors.role import FORBIDDEN, NEEDS_APPROVAL, RAISES, RETRY_SAFE
from chaos.journal import Entry
from farcall._lifecycle import TRANSITIONS

LEAST_SUCCESS = 0.8
"""Of each tool's calls that nothing but a fault stands in the way of."""


class Violation(NamedTuple):
    rule: str
    subject: str
    detail: str = ""


class History:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.asked: dict[str, Entry] = {}
        self.outcomes: dict[str, list[Entry]] = defaultdict(list)
        self.effects: dict[str, list[Entry]] = defaultdict(list)
        """These three are by key, and the next two by call id."""
        self.events: dict[str, list[Entry]] = defaultdict(list)
        self.approvals: dict[str, list[Entry]] = defaultdict(list)
        self.others: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            match entry["kind"]:
                case "asked":
                    self.asked[entry["key"]] = entry
                case "outcome" | "repeated" | "run":
                    self.outcomes[entry["key"]].append(entry)
                case "effect":
                    self.effects[entry["arguments"]["key"]].append(entry)
                case "event":
                    self.events[entry["call_id"]].append(entry)
                case "approved":
                    self.approvals[entry["call_id"]].append(entry)
                case kind:
                    self.others[kind].append(entry)

    def calls(self) -> Iterator[tuple[str, Entry]]:
        """Each key with its first outcome, leaving out chat runs."""
        return ((key, each[0]) for key, each in self.outcomes.items() if each[0]["kind"] != "run")

    def statuses(self) -> Counter[str]:
        return Counter(outcome["status"] for _, outcome in self.calls())


def check(history: History) -> list[Violation]:
    rules = (
        _one_outcome,
        _at_most_once,
        _true_outcomes,
        _true_to_the_model,
        _authorized,
        _audited,
        _progress,
    )
    return [violation for rule in rules for violation in rule(history)]


def _one_outcome(history: History) -> Iterator[Violation]:
    for key in history.asked.keys() - history.outcomes.keys():
        yield Violation("no outcome", key)
    for fault in history.others["fault"]:
        yield Violation("unexpected exception", fault["key"], f"{fault['code']}: {fault['message']}")
    for key, outcomes in history.outcomes.items():
        seen = {tuple(map(each.get, ("call_id", "status", "state", "reason", "result"))) for each in outcomes}
        if len(seen) > 1:
            yield Violation("changed outcome", key, str(seen))
    for call_id, events in history.events.items():
        if (endings := sum(each["type"] == "call_ended" for each in events)) != 1:
            yield Violation("changed outcome" if endings else "no outcome", call_id, f"{endings} endings")


def _at_most_once(history: History) -> Iterator[Violation]:
    for key, effects in history.effects.items():
        calls = {each["call_id"] for each in effects}
        if len(calls) > 1 or (len(effects) > 1 and effects[0]["tool"] != RETRY_SAFE):
            yield Violation("double start", key, f"{len(effects)} runs of {sorted(calls)}")


def _true_outcomes(history: History) -> Iterator[Violation]:
    for key, outcome in history.calls():
        marks = [each["mark"] for each in history.effects.get(key, ())]
        if outcome["started"] == "no" and marks:
            yield Violation("false did-not-start", key, outcome["reason"])
        elif outcome["status"] == "succeeded" and outcome["result"] not in marks:
            yield Violation("false success", key, "no handler returned that result")
        elif outcome["reason"] == "handler_error" and not (marks and history.asked[key]["tool"] == RAISES):
            yield Violation("false failure", key, "no handler raised")
    for entry in history.others["prevented"]:
        if entry["key"] in history.effects:
            yield Violation("false did-not-start", entry["key"], "cancel() said that it would never start")


def _true_to_the_model(history: History) -> Iterator[Violation]:
    """A run's call has no caller but the model, so what that was told is its outcome."""
    first: dict[str, str] = {}
    for told in history.others["told"]:
        key, text = told["key"], told["text"]
        marks = [each["mark"] for each in history.effects.get(key, ())]
        if first.setdefault(key, text) != text:
            yield Violation("changed outcome", key, f"{first[key]}, then {text}")
        if "did not run" in text and marks:
            yield Violation("false did-not-start", key, text)
        if not told["failed"] and orjson.loads(text) not in marks:
            yield Violation("false success", key, "no handler returned what the model was told")


def _authorized(history: History) -> Iterator[Violation]:
    afterwards = {each["call_id"]: each["reason"] for each in history.others["grant"]}
    for key, effects in history.effects.items():
        asked = history.asked.get(key)
        for effect in effects:
            call_id, tool = effect["call_id"], effect["tool"]
            if (
                asked is None
                or asked["arguments"] != effect["arguments"]
                or asked["tool"] not in (tool, CHAT)
            ):
                yield Violation("start that nobody asked for", key, str(effect))
            if tool == FORBIDDEN:
                yield Violation("start against policy", key)
            if tool != NEEDS_APPROVAL:
                continue
            approvals = history.approvals.get(call_id, ())
            if not any(
                each["at"] <= effect["at"] and each["arguments"] == effect["arguments"] for each in approvals
            ):
                yield Violation("start without its grant", key, "no person had approved it")
            spent = sum(each["type"] == "grant_spent" for each in history.events.get(call_id, ()))
            if spent != 1 or afterwards.get(call_id) != "grant_spent":
                detail = f"{spent} events, and revoking it afterwards gave {afterwards.get(call_id)}"
                yield Violation("grant not spent", key, detail)


def _audited(history: History) -> Iterator[Violation]:
    if history.others["gap"]:
        yield Violation("missing event", "the trail", "retention trimmed events before they were copied")
    last: dict[str, Entry] = {}
    for call_id, events in history.events.items():
        state = "new"
        for event in (each for each in events if each["previous"]):
            if event["previous"] != state or event["state"] not in TRANSITIONS.get(state, ()):
                yield Violation(
                    "missing event", call_id, f"{state}, then {event['previous']} to {event['state']}"
                )
            state, last[call_id] = event["state"], event
    for key, outcome in history.calls():
        ending = last.get(outcome["call_id"], {})
        if (ending.get("state"), ending.get("reason")) != (outcome["status"], outcome["reason"]):
            yield Violation("missing event", key, f"none for the outcome {outcome['reason']}")
    for key, effects in history.effects.items():
        if not any(each["type"] == "call_started" for each in history.events.get(effects[0]["call_id"], ())):
            yield Violation("missing event", key, "none for the start")


def _progress(history: History) -> Iterator[Violation]:
    meant, succeeded = Counter(dict.fromkeys(("pay", RETRY_SAFE, NEEDS_APPROVAL), 0)), Counter[str]()
    for key, asked in history.asked.items():
        tool, answer = asked["tool"], asked["arguments"].get("answer", "yes")
        if tool not in (FORBIDDEN, RAISES) and answer == "yes" and "cancel_after" not in asked:
            outcome = history.outcomes.get(key, [{}])[0]
            meant[tool] += 1
            ended_well = outcome.get("status") == "succeeded" or outcome.get("state") == "completed"
            succeeded[tool] += ended_well and key in history.effects
    for tool, count in meant.items():
        if succeeded[tool] < max(1, LEAST_SUCCESS * count):
            yield Violation("no progress", tool, f"{succeeded[tool]} of {count} succeeded")
