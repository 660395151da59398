"""Every rule of the checker can fail: each is shown a good history with one thing wrong."""

import pytest

from chaos.checker import History, check
from farcall_workers._results import CANCELLED, LOST


def call(key, tool):
    call_id, arguments = f"c_{key}", {"key": key}

    def event(type, previous, state, reason=""):
        return {
            "kind": "event",
            "type": type,
            "call_id": call_id,
            "previous": previous,
            "state": state,
            "reason": reason,
        }

    ended = {"status": "succeeded", "started": "yes", "reason": "ok", "result": "m"}
    entries = {
        "asked": {"kind": "asked", "key": key, "tool": tool, "arguments": arguments},
        "queued": event("call_queued", "new", "queued"),
        "approved": {"kind": "approved", "at": 1, "call_id": call_id, "arguments": arguments},
        "spent": event("grant_spent", "", "queued"),
        "started": event("call_started", "queued", "running"),
        "effect": {
            "kind": "effect",
            "at": 2,
            "call_id": call_id,
            "tool": tool,
            "arguments": arguments,
            "mark": "m",
        },
        "ended": event("call_ended", "running", "succeeded", "ok"),
        "outcome": {"kind": "outcome", "key": key, "call_id": call_id} | ended,
        "told": {"kind": "told", "key": key, "failed": False, "text": '"m"'},
        "grant": {"kind": "grant", "call_id": call_id, "reason": "grant_spent"},
    }
    return {f"{key}.{name}": entry for name, entry in entries.items()}


GOOD = call("p", "pay") | call("r", "read") | call("t", "transfer")


def changed(name, **fields):
    return {name: GOOD[name] | fields}


def rules(changes):
    return {each.rule for each in check(History(filter(None, (GOOD | changes).values())))}


def test_a_good_history_passes_even_if_a_retry_safe_call_ran_twice():
    assert rules({"again": GOOD["r.effect"]}) == set()


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        ("no outcome", {"p.outcome": None}),
        ("no outcome", {"p.ended": None}),
        ("changed outcome", {"again": GOOD["p.outcome"] | {"kind": "repeated", "status": "unknown"}}),
        ("changed outcome", {"again": GOOD["p.ended"]}),
        ("unexpected exception", {"x": {"kind": "fault", "key": "p", "code": "state_lost", "message": ""}}),
        ("double start", {"again": GOOD["p.effect"]}),
        ("double start", {"again": GOOD["r.effect"] | {"call_id": "c_other"}}),
        ("false did-not-start", changed("p.outcome", status="expired", started="no")),
        ("false did-not-start", {"x": {"kind": "prevented", "key": "p"}}),
        ("false success", changed("p.outcome", result="another")),
        ("false success", changed("p.told", text='"another"')),
        ("false did-not-start", changed("p.told", failed=True, text=CANCELLED.text)),
        ("changed outcome", {"again": GOOD["p.told"] | {"failed": True, "text": LOST.text}}),
        ("false failure", changed("p.outcome", status="failed", reason="handler_error")),
        ("start that nobody asked for", changed("p.effect", arguments={"key": "p", "amount": 9})),
        ("start against policy", call("w", "wipe")),
        ("start without its grant", {"t.approved": None}),
        ("start without its grant", changed("t.approved", at=3)),
        ("start without its grant", changed("t.approved", arguments={})),
        ("grant not spent", {"t.spent": None}),
        ("grant not spent", changed("t.grant", reason="no_grant")),
        ("missing event", {"p.queued": None}),
        ("missing event", {"x": {"kind": "gap"}}),
        ("missing event", changed("p.ended", reason="another")),
        ("missing event", changed("p.started", type="call_resent")),
        ("no progress", changed("p.outcome", status="unknown", started="maybe")),
        ("no progress", dict.fromkeys(GOOD)),
    ],
)
def test_a_history_with_one_thing_wrong_fails(rule, changes):
    assert rule in rules(changes)
