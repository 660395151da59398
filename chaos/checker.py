"""Holds the journals of a run to the five promises and to the features' own, and demands progress."""

from collections import Counter
from collections.abc import Iterator

import orjson

from chaos import features
from chaos.actors.role import BUDGETED, CHAT, FORBIDDEN, NEEDS_APPROVAL, PARTITIONS, RAISES, RETRY_SAFE
from chaos.history import History, Violation
from chaos.journal import Entry
from farcall.model.lifecycle import STARTED, TRANSITIONS, Started

LEAST_SUCCESS = 0.8
"""Of each tool's calls that nothing but a fault stands in the way of."""
_LOST_OUTCOMES = "outcomes that were read and then lost"


def check(history: History) -> list[Violation]:
    rules = (
        _one_outcome,
        _at_most_once,
        _true_outcomes,
        _true_to_the_model,
        _authorized,
        _audited,
        _losses_reported,
        _progress,
        *features.RULES,
    )
    return [violation for rule in rules for violation in rule(history)]


def _one_outcome(history: History) -> Iterator[Violation]:
    for key in history.asked.keys() - history.outcomes.keys():
        yield Violation("no outcome", key)
    for fault in history.others["fault"]:
        yield Violation("unexpected exception", fault["key"], f"{fault['code']}: {fault['message']}")
    for key in (each["key"] for each in history.others["vanished"]):
        if not (history.losses_of(key) and history.excuse("calls and runs whose id was not found", key)):
            yield Violation("unexpected exception", key, "its id was not found")
    for key, outcomes in history.outcomes.items():
        seen = {tuple(map(each.get, ("call_id", "status", "state", "reason", "result"))) for each in outcomes}
        if len(seen) > 1:
            known = [each for each in seen if each[1] != "unknown"]
            became_unknown = len(known) <= 1 and len({each[0] for each in seen}) == 1
            if not (became_unknown and history.losses_of(key) and history.excuse(_LOST_OUTCOMES, key)):
                yield Violation("changed outcome", key, str(seen))
    for call_id, events in history.events.items():
        if (endings := sum(each["type"] == "call_ended" for each in events)) != 1:
            yield Violation("changed outcome" if endings else "no outcome", call_id, f"{endings} endings")


def _at_most_once(history: History) -> Iterator[Violation]:
    for key, effects in history.effects.items():
        calls = {each["call_id"] for each in effects}
        one_call_twice = len(effects) > len(calls) and effects[0]["tool"] != RETRY_SAFE
        if one_call_twice or (len(calls) > 1 and not history.was_forgotten(key)):
            yield Violation("double start", key, f"{len(effects)} runs of {sorted(calls)}")


def _ran(history: History, key: str, call_id: str) -> bool:
    """Whether this call ran, or another that its key should have stopped."""
    calls = {each["call_id"] for each in history.effects.get(key, ())}
    return call_id in calls or bool(calls and not history.was_forgotten(key))


def _true_outcomes(history: History) -> Iterator[Violation]:
    for outcome in (each for key, _ in history.calls() for each in history.outcomes[key]):
        key = outcome["key"]
        marks = [each["mark"] for each in history.effects.get(key, ())]
        if outcome["started"] == "no" and _ran(history, key, outcome["call_id"]):
            yield Violation("false did-not-start", key, outcome["reason"])
        elif outcome["status"] == "succeeded" and outcome["result"] not in marks:
            yield Violation("false success", key, "no handler returned that result")
        elif outcome["reason"] == "handler_error" and not (
            marks and history.effects[key][0]["tool"] == RAISES
        ):
            yield Violation("false failure", key, "no handler raised")
    for key, effects in history.effects.items():
        for event in (each for effect in effects for each in history.events.get(effect["call_id"], ())):
            if STARTED.get(event["state"]) is Started.NO:
                yield Violation("false did-not-start", key, f"the trail says {event['reason']}")
    for entry in history.others["prevented"]:
        if _ran(history, entry["key"], entry["call_id"]):
            yield Violation("false did-not-start", entry["key"], "cancel() said that it would never start")


def _true_to_the_model(history: History) -> Iterator[Violation]:
    """A run's call has no caller but the model, so what that was told is its outcome."""
    first: dict[str, str] = {}
    for told in history.others["told"]:
        key, text = told["key"], told["text"]
        marks = [each["mark"] for each in history.effects.get(key, ())]
        if first.setdefault(key, text) != text and not history.was_forgotten(key):
            yield Violation("changed outcome", key, f"{first[key]}, then {text}")
        if "did not run" in text and marks:
            yield Violation("false did-not-start", key, text)
        if not told["failed"] and orjson.loads(text.partition("\n")[0]) not in marks:
            yield Violation("false success", key, "no handler returned what the model was told")


def _fixed(arguments: Entry) -> Entry:
    """Without what the approver is to edit."""
    return arguments | {"amount": None} if arguments.get("answer") == "edit" else arguments


def _authorized(history: History) -> Iterator[Violation]:
    afterwards = {each["call_id"]: each["reason"] for each in history.others["grant"]}
    for key, effects in history.effects.items():
        asked = history.asked.get(key)
        for effect in effects:
            call_id, tool = effect["call_id"], effect["tool"]
            if (
                asked is None
                or _fixed(asked["arguments"]) != _fixed(effect["arguments"])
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
            if history.start_was_lost(key, effect):
                continue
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
            lost = "unknown" in (ending.get("state", "unknown"), outcome["status"])
            if not (lost and history.losses_of(key) and history.excuse(_LOST_OUTCOMES, key)):
                yield Violation("missing event", key, f"none for the outcome {outcome['reason']}")
    for key, effects in history.effects.items():
        for effect in effects:
            if not (
                history.has_event(effect["call_id"], "call_started") or history.start_was_lost(key, effect)
            ):
                yield Violation("missing event", key, "none for the start")


def _losses_reported(history: History) -> Iterator[Violation]:
    """Each partition reports its own losses, and nothing else but a failover behind one address."""
    reports = Counter(int(each["id"].partition("/")[0]) for each in history.others["reported"])
    for partition in range(PARTITIONS):
        losses, count = len(history.losses.get(partition, ())), reports[partition]
        if count > losses + len(history.others["moved"]):
            yield Violation("false alarm", f"partition {partition}", f"{count} reports of {losses} losses")
        elif count < losses:
            yield Violation("unreported loss", f"partition {partition}", f"{count} of {losses}")


def _progress(history: History) -> Iterator[Violation]:
    meant, succeeded = Counter(dict.fromkeys(("pay", RETRY_SAFE, NEEDS_APPROVAL), 0)), Counter[str]()
    for key, asked in history.asked.items():
        tool, answer = asked["tool"], asked["arguments"].get("answer", "yes")
        if tool not in (FORBIDDEN, RAISES) and answer in ("yes", "edit") and "cancel_after" not in asked:
            outcome = history.outcomes.get(key, [{}])[0]
            if outcome.get("reason") == "state_lost" and history.losses_of(key):
                history.excuse("calls and runs that a loss ended", key)
                continue
            # Calls that expire spend nothing, so a budget admits more of them. One success is enough.
            meant[tool] += tool not in BUDGETED
            ended_well = outcome.get("status") == "succeeded" or outcome.get("state") == "completed"
            succeeded[tool] += ended_well and key in history.effects
    for tool, count in meant.items():
        if succeeded[tool] < max(1, LEAST_SUCCESS * count):
            yield Violation("no progress", tool, f"{succeeded[tool]} of {count} succeeded")
