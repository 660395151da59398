"""Random histories of the scripts, held to the lifecycle table. Every script is run twice, as after a lost reply."""

import json
import secrets
from hashlib import sha1

import pytest
import redis
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from farcall import Outcome
from farcall.calls.lua import judged_on
from farcall.model.lifecycle import REASONS, STARTED, TRANSITIONS
from farcall.model.records import read_call, write_call
from farcall.store.keys import Layout
from farcall.store.scripts import SCRIPTS

# The scripts as they ship, but for a clock that the test moves.
SOURCES = {
    name: script.source.replace("redis.call('TIME')", "redis.call('LRANGE', PREFIX .. 'clock', 0, 1)")
    for name, script in SCRIPTS.items()
}
DIGESTS = {name: sha1(source.encode()).hexdigest() for name, source in SOURCES.items()}

instances = st.sampled_from(["h1", "h2"])
recent = st.integers(0, 2)
decisions = st.sampled_from(["allow", "direct", "ask", "allow", "ask", "deny"])


class Calls(RuleBasedStateMachine):
    def __init__(self, connection, edges):
        super().__init__()
        self.redis, self.edges = connection, edges
        self.layout = Layout(secrets.token_hex(6), 1)
        self.microseconds = 10**15  # In the past, so that no event counts as old enough to trim.
        self.policy = 1
        self.count = 0
        self.calls = []
        self.judged = {}  # The policy version and the decision that each call was last judged with.
        self.granted = set()
        self.winners = {}
        self.claims = {}
        self.outcomes = {}
        self.states = {}
        self.cursor = "0-0"

    def key(self, name, /, **parts):
        return self.layout.key(name, 0, **parts)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count:04}"

    def run(self, script, *inputs, again=None):
        """`again` maps a first answer to the other word that its repeat may use for the same thing."""
        self.microseconds += 1
        clock = self.layout.prefixes[0] + "clock"
        self.redis.pipeline().delete(clock).rpush(clock, *divmod(self.microseconds, 10**6)).execute()
        if SCRIPTS[script].batches:
            inputs = (self.layout.prefixes[0], *inputs)
        first = self.redis.evalsha(DIGESTS[script], 1, self.layout.prefixes[0], *inputs)
        events = self.redis.xlen(self.key("events"))
        second = self.redis.evalsha(DIGESTS[script], 1, self.layout.prefixes[0], *inputs)
        assert self.redis.xlen(self.key("events")) == events, f"{script} wrote a second event"
        assert second == first or (again and again(first, second)), (script, first, second)
        return first

    def call(self, index):
        return self.calls[-1 - index % len(self.calls)]

    def record(self, call_id):
        """A call that its client finished has only its outcome."""
        if stored := self.redis.get(self.key("call", call_id=call_id)):
            return read_call(call_id, stored.encode())
        return {"state": self.outcome(call_id).status, "claim": self.claims[call_id]}

    def judgement(self, call_id, decision, instance):
        self.judged[call_id] = self.policy, decision
        if decision == "lost":
            return json.dumps({"reason": "state_lost"})
        if decision in ("deny", "invalid"):
            return json.dumps({"reason": "rule_denied" if decision == "deny" else "unknown_tool"})
        if decision == "ask":
            return json.dumps({"approval": {"id": self.fresh("a"), "kind": "approval"}})
        direct = {"direct": 1} if decision == "direct" else {}
        return json.dumps({"inputs": f"{self.policy}:x||{instance}|tools|"} | direct)

    @initialize(decision=decisions)
    def begin(self, decision):
        self.run("configure", "{}")
        self.redis.set(self.key("stamp", name="policy"), "1:x")
        self.attach("h1")
        self.submit(decision, "h1")

    @rule(decision=decisions | st.just("invalid"), instance=instances)
    def submit(self, decision, instance):
        call_id = self.fresh("c")
        call = {
            "id": call_id,
            "session": "s",
            "tool": "t",
            "caller": "agent",
            "digest": "digest",
        }
        call |= {"run_ms": 30_000, "approval_ms": 40_000, "secret": f"ec{call_id}"}
        call["submitted_ms"] = self.microseconds // 1000
        stored = write_call(call, json.loads(self.judgement(call_id, decision, instance)), b"", b"{}")
        address = "\0".join((instance, "n", "k", instance, "ana"))
        answer = self.run("submit", call_id, *stored, judged_on(client=address))
        assert answer == "accepted" or answer[0] == "ended"
        self.calls.append(call_id)

    @rule(instance=instances)
    def attach(self, instance):
        me = {
            "group": "s",
            "instance": instance,
            "id": instance,
            "user": "ana",
            "process": "n",
            "facts_digest": instance,
        }
        me |= {"connection": self.fresh("k"), "focused": True, "runs": True, "hosts": ""}
        me |= {"toolset": "tools", "tool_count": 1, "tool_bytes": 2, "session_bytes": 100}
        inputs = json.dumps(me), "{}", "", "t", "fingerprint", "{}"
        # The last item is what the run cost: the calls that were open, of which it may have ended some.
        self.run("attach", *inputs, again=lambda first, second: first[:3] == second[:3])

    @rule(instance=instances)
    def detach(self, instance):
        connection = self.redis.hget(self.key("client", group="s", instance=instance), "connection") or ""
        self.run("detach", "s", instance, connection, again=lambda _, second: second == "detached")

    @rule()
    def apply_policy(self):
        self.policy += 1
        self.redis.set(self.key("stamp", name="policy"), f"{self.policy}:x")

    @rule(index=recent, decision=decisions, instance=instances)
    def review(self, index, decision, instance):
        call_id = self.call(index)
        record, before = self.record(call_id), self.judged[call_id]
        seen = record.get("approvals", "")
        judgement = self.judgement(call_id, "allow" if seen and decision == "direct" else decision, instance)
        inputs = (call_id, seen, judgement, instance, instance)
        if self.run("review", *inputs, again=lambda _, second: second == "stale") != "reviewed":
            self.judged[call_id] = before

    @rule(index=recent, instance=instances)
    def claim(self, index, instance):
        call_id, nonce = self.call(index), self.fresh("nonce")
        if self.run("claim", call_id, "s", instance, nonce, "", "")[0] == "start":
            assert call_id not in self.winners, "two claims won"
            self.winners[call_id] = nonce

    @rule(
        index=recent,
        instance=instances,
        reason=st.sampled_from(["ok", "handler_error"]),
        honest=st.booleans(),
    )
    def finish(self, index, instance, reason, honest):
        call_id = self.call(index)
        self.claims[call_id] = self.record(call_id).get("claim", "none")
        claim = self.claims[call_id] if honest else "forged"
        inputs = (call_id, "s", instance, claim, "", reason, "", "[]", "[]", "")
        answer = self.run("finish", *inputs, again=lambda *both: both == ("accepted", "duplicate"))
        assert honest or answer == "stale_claim"
        if answer == "accepted":
            assert self.outcome(call_id).reason == reason

    @rule(index=recent, instance=instances)
    def interrupt(self, index, instance):
        call_id = self.call(index)
        claim = self.record(call_id).get("claim", "none")
        self.run("interrupt", call_id, "s", instance, claim, again=lambda first, _: first == "accepted")

    @rule(index=recent)
    def cancel(self, index):
        if self.run("cancel", self.call(index), "s", "agent", "", "")[0] == "cancelled":
            assert self.outcome(self.call(index)).status == "cancelled"

    @rule(
        index=recent,
        approved=st.sampled_from([True, True, False]),
        digest=st.sampled_from(["digest"] * 3 + ["x"]),
    )
    def decide(self, index, approved, digest):
        approval_id = self.record(self.call(index)).get("approval", "none")
        answer = json.dumps({"approved": approved, "digest": digest, "by": "ana", "roles": "[]"})
        reply = self.run(
            "decide", approval_id, "s", self.fresh("o"), answer, again=lambda a, b: a[:2] == b[:2]
        )
        if reply[1] and approved:
            assert digest == "digest"
            self.granted.add(approval_id)

    @rule(index=recent, script=st.sampled_from(["revoke", "fail_approval"]))
    def take_back(self, index, script):
        approval_id = self.record(self.call(index)).get("approvals", "none").split()[-1]
        reply = self.run(script, approval_id, "s", "ana", again=lambda a, b: b == "closed" or a[:2] == b[:2])
        if script == "revoke" and reply[1]:
            self.granted.discard(approval_id)

    @rule(seconds=st.sampled_from([1, 3, 21, 31, 41]), sweeping=st.booleans())
    def pass_time(self, seconds, sweeping):
        self.microseconds += seconds * 10**6
        if sweeping:
            self.run("sweep", "n", self.microseconds // 1000, 0, "1", again=lambda *_: True)

    def outcome(self, call_id):
        stored = self.redis.lrange(self.key("outcome", call_id=call_id), 0, -1)
        assert len(stored) <= 1, "two outcomes"
        assert self.outcomes.setdefault(call_id, stored) in ([], stored), "the outcome changed"
        self.outcomes[call_id] = stored
        return Outcome.from_json(stored[0]) if stored else None

    @invariant()
    def every_change_is_in_the_table_and_has_its_event(self):
        for self.cursor, event in self.redis.xrange(self.key("events"), f"({self.cursor}"):  # noqa: B020
            call_id = event["call_id"]
            if event["previous"]:
                assert event["previous"] == self.states.get(call_id, "new")
                assert event["state"] in TRANSITIONS[event["previous"]]
                self.states[call_id] = event["state"]
                self.edges.add((event["previous"], event["state"]))
            if event["type"] in ("call_started", "call_resent"):
                assert self.judged[call_id] in ((self.policy, "allow"), (self.policy, "direct"))
                assert set(self.record(call_id).get("approvals", "").split()) <= self.granted
                assert event["type"] == "call_started" or call_id not in self.winners
        for call_id in self.calls:
            state, outcome = self.states[call_id], self.outcome(call_id)
            assert self.record(call_id)["state"] == state
            assert (outcome is None) == (state in TRANSITIONS)
            if outcome:
                assert outcome.status == state == REASONS[outcome.reason][0]
                unstarted = STARTED[outcome.status] == "no" or outcome.reason == "state_lost"
                assert unstarted == (outcome.receipt.started_ms is None)
                assert outcome.started != "no" or call_id not in self.winners

    def lose_writes(self):
        self.redis.hset(self.key("upkeep"), mapping={"fencing": "calls 0", "survivors": "none"})
        self.run("fence")

    def teardown(self):
        self.pass_time(100, sweeping=True)
        self.every_change_is_in_the_table_and_has_its_event()
        assert all(self.outcomes[each] for each in self.calls), "a call has no outcome"
        assert not self.redis.exists(self.key("due"), self.key("open", group="s"), self.key("all_approvals"))


@pytest.fixture
def connection(any_stack):
    with redis.Redis.from_url(any_stack.redis_url, decode_responses=True) as connection:
        for source in SOURCES.values():
            connection.script_load(source)
        yield connection


def test_the_scripts_do_only_what_the_table_allows(any_stack, connection):
    seeded = settings(
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # Shrinking a history takes minutes.
        deadline=None,
        max_examples=100 if any_stack.server.real else 3,
        stateful_step_count=40,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Calls(connection, set()), settings=seeded)


def test_the_table_allows_only_what_the_scripts_do(connection):
    yes, wait = ("decide", 0, True, "digest"), ("pass_time", 41, True)
    histories = [
        ["invalid"],
        ["deny"],
        ["ask", wait],
        ["ask", ("cancel", 0)],
        ["ask", ("decide", 0, False, "digest")],
        ["ask", ("take_back", 0, "fail_approval")],
        ["ask", yes, ("take_back", 0, "revoke")],
        ["allow", wait],
        ["allow", ("cancel", 0)],
        ["allow", ("apply_policy",), ("review", 0, "deny", "h1")],
        ["allow", ("review", 0, "ask", "h1")],
        ["allow", ("claim", 0, "h1"), ("finish", 0, "h1", "ok", True)],
        ["direct", ("finish", 0, "h1", "handler_error", True)],
        ["direct", wait],
        ["lost"],
        ["ask", ("lose_writes",)],
        ["allow", ("lose_writes",)],
    ]
    edges = set()
    for decision, *steps in histories:
        calls = Calls(connection, edges)
        calls.begin(decision)
        for name, *inputs in steps:
            calls.every_change_is_in_the_table_and_has_its_event()
            getattr(calls, name)(*inputs)
        calls.teardown()

    assert edges == {(state, following) for state in TRANSITIONS for following in TRANSITIONS[state]}
