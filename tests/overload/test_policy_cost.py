"""However a call's arguments multiply the work of its rules, deciding it is bounded, and holds up no event loop."""

import asyncio
import itertools
import threading
import unicodedata
from types import SimpleNamespace

import httpx
import pytest

from farcall import CallRequest, InvalidPolicy, Policy
from farcall.base import stopwatch
from farcall.policy import conditions, decision, named, pace
from farcall.policy import policy as policy_module
from farcall.policy.conditions import Condition, ConditionFailed, Facts
from farcall.policy.deadline import Deadline
from farcall.policy.question import Question
from farcall.policy.tenants import check_tenant_policy, read_tenant_policy, tightening
from farcall.policy.urls import urls_in
from tests.calls.tools import echo
from tests.harness import PATIENCE, eventually

ALLOW = {"tool": "*", "decision": "allow"}
MANY = tuple(f"user{n}@ok.test" for n in range(1000))
PADDING = {"padding": [{"a": []}] * 5000}


def evaluate(*rules, resources=None, **arguments):
    policy = Policy.from_dict({"rules": [ALLOW | rule for rule in rules]})
    return policy.evaluate(CallRequest("s", "send", arguments, resources=resources))


@pytest.fixture
def steps(monkeypatch):
    """Each look at the CPU clock finds it 10 ms later. `next(steps)` is how many there have been."""
    looks = itertools.count()
    monkeypatch.setattr(stopwatch, "thread_time", lambda: next(looks) / 100)
    return looks


@pytest.mark.parametrize("decided", ["allow", "deny"])
@pytest.mark.parametrize(
    "rule",
    [
        {"when": "resource in args.to"},
        {"when": "args.to.all(a, args.to.exists(b, a == b))"},
        {"when": "args.to.exists(a, a == '') || true"},
        {"when": "!args.to.exists_one(a, a == '')"},
        {"when": "args.to.filter(a, true).size() > 0"},
        {"when": "args.to . map( // each\n a, a).size() > 0"},
        {"when": "args.to.all(( (int) ), true)"},
        {"when": "args.to.all(!!int, true)"},
        {"when": "args.to.map(a, true, a).size() > 0"},
        {"resource": "*@ok.test"},
    ],
    ids=str,
)
def test_a_call_whose_rules_take_too_long_is_denied_there_and_then(steps, rule, decided):
    ruling = evaluate({}, rule | {"decision": decided}, resources=MANY, to=list(MANY))

    assert (ruling.decision, ruling.reason, ruling.rule) == ("deny", "condition_failed", "rules[1]")
    assert "took too long" in ruling.message
    assert next(steps) < 120


def test_reading_resources_widely_is_bounded_too(steps, monkeypatch):
    read = []
    monkeypatch.setattr(decision, "readings", lambda resource: read.append(resource) or {resource})

    ruling = evaluate({}, {"resource": "*@evil.test", "decision": "deny"}, resources=MANY[:70])

    assert (ruling.reason, 0 < len(read) < 70) == ("condition_failed", True)


def test_the_deadline_holds_within_one_resource_that_has_many_readings(steps):
    ruling = evaluate({}, {"resource": "*@evil.test", "decision": "deny"}, resources=(",".join(MANY[:200]),))
    assert "took too long" in ruling.message


def test_arguments_that_a_condition_does_not_name_cost_it_nothing(monkeypatch):
    given = []

    class Watched(Facts):
        def satisfy(self, condition, resource):
            try:
                return super().satisfy(condition, resource)
            finally:
                given.append(set(self._context.variables["args"]))

    monkeypatch.setattr(decision, "Facts", Watched)

    ruling = evaluate({"when": 'resource != "" && args.n < 5'}, resources=MANY[:3], n=1, **PADDING)

    assert (ruling.decision, given) == ("allow", [{"n"}] * 3)


@pytest.mark.parametrize("padding", [{"padding": 0}, PADDING], ids=["small", "large"])
@pytest.mark.parametrize(
    "when",
    [
        "has(args.n) && !has(args.absent) && args . to[0] == 'a'",
        "size(args) == 3",
        "args.size() == 3",
        "args.size // how many\n() == 3",
        "args['n'] == 1 && 'to' in args",
        "args.exists(name, name == 'padding')",
        "[args].all(each, each.n == 1)",
        "args.to.map(a, a == 'a' ? 1 : 2) == [1, 2]",
        "args.to.map(a, a != 'a', a + a) == ['bb']",
        "size('.all(a,') == 7 && size(r'\\') == 1 && args.to.all(a, a != '')",
        'size("""\\""" .all(a,""") == 11',
    ],
)
def test_bounding_a_condition_does_not_change_its_answer(when, padding):
    first = {"when": "args.n == 2", "decision": "deny"}
    assert evaluate(first, {"when": when}, n=1, to=["a", "b"], **padding).decision == "allow"
    assert evaluate(first, {"when": f"!({when})"}, n=1, to=["a", "b"], **padding).reason == "no_rule"


@pytest.mark.parametrize("judged_by", ["the caller", "the gateway"])
async def test_other_sessions_are_served_while_a_costly_call_is_judged(stack, monkeypatch, judged_by):
    await stack.apply_policy("""
        tools: [{name: send, input_schema: {type: object}}]
        rules:
          - {tool: send, when: 'args.to.all(a, a != "")', decision: allow}
          - {tool: echo, decision: allow}
    """)
    await stack.client(tools={"echo": echo}, token=stack.token(session="s2"))
    dispatcher, arguments = await stack.dispatcher(), {"to": list(MANY)}
    judging, release, evaluate = threading.Event(), threading.Event(), Policy.evaluate

    def slow(policy, request):
        if request.tool == "send" and bool(request.client) == (judged_by == "the gateway"):
            judging.set()
            assert release.wait(PATIENCE), "Judging held up the event loop."
        return evaluate(policy, request)

    async def send():
        call_id = await dispatcher.submit("s1", "send", arguments)
        await stack.client(tools={"send": echo})
        return await dispatcher.wait(call_id)

    monkeypatch.setattr(Policy, "evaluate", slow)
    sending = asyncio.create_task(send())
    await eventually(judging.is_set)

    assert (await dispatcher.call("s2", "echo")).status == "succeeded"
    release.set()
    assert (await sending).result == arguments


@pytest.mark.parametrize("mark", ["\u0301\u0316", "\u0f73", "\uff9e\u0301", "\U0001d165\u0301"], ids=ascii)
def test_no_long_run_of_combining_marks_is_sorted_whole(monkeypatch, mark):
    """Python takes minutes over a megabyte of them, and holds the GIL."""
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text)
    )
    text = "\uff45vil\uff0etest/" + mark * 1000

    assert urls_in({"text": text}) == (text,)
    assert evaluate({}, {"resource": "evil.test/*", "decision": "deny"}, resources=(text,)).decision == "deny"
    assert max(lengths) < 100


def test_names_share_one_bound_on_the_places_where_they_are_tried(monkeypatch):
    tried = []
    monkeypatch.setattr(named, "_AFTER", SimpleNamespace(match=lambda text, at: tried.append(at)))
    assert named.named_in(["a" * 2000], ["a" * length for length in range(1, 60)], {}) == ()
    assert len(tried) == 5000


def test_the_deadline_holds_between_regular_expressions(steps):
    ruling = evaluate({"when": " || ".join(['args.a.matches("b")'] * 40)}, a="a")
    assert ruling.reason == "no_rule"
    ruling = evaluate(*[{"when": " || ".join(['args.a.matches("b")'] * 40)}] * 3, a="a")
    assert "took too long" in ruling.message


def test_a_slow_regular_expression_is_kept_off_the_event_loop_and_a_tenant_may_have_only_a_few(steps):
    def policy(count):
        rules = [ALLOW | {"when": f'args.a.matches("^slow{n}$")'} for n in range(count)]
        return Policy.from_dict({"rules": rules})

    call = CallRequest("s", "send", {"a": "slow0"})
    assert policy(1)._evaluate_briefly(Question.of(call)) is None
    assert policy(1).evaluate(call).decision == "allow"
    check_tenant_policy(policy(20))
    with pytest.raises(InvalidPolicy, match="too long to compile"):
        check_tenant_policy(policy(30))


def tenants(when):
    policy = Policy.from_dict({"rules": [ALLOW | {"id": "big", "when": when}]})
    check_tenant_policy(policy)
    return tightening(policy.document)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("args.to.map(x, args.a) == []", "uses `map`"),
        ("args.to . map(!!int, 1) == []", "uses `map`"),
        ("[args.a].all(x, " + "[x + x].all(x, " * 12 + "true" + ")" * 13, "does too much"),
        ("[args" + ", args" * 99 + "]" + " + []" * 99 + " == []", "does too much"),
        ("args.a.matches(args.b) // .matches('a')", "one literal pattern"),
        ("args.a.matches('a' + 'b')", "one literal pattern"),
        (r"args.a.matches(r'\w{70}')", "too large"),
        (r"args.a.matches(r'\pL{70}')", "too large"),
        ("args.a.matches('a{20}{20}?{20}')", "too large"),
        ("args.a.matches('((a{20}){20}){0,20}')", "too large"),
        (r"args.a.matches(r'(?i)[\s\S][\s\S][\s\S]')", "too large"),
        ("args.a.matches('a{ 9000 }')", "unescaped bracket"),
        ("args.a.matches('(a{90}[])]){90}')", "unescaped bracket"),
        ("args.a.matches('(?x)(a{90}) {90}')", "flag"),
    ],
    ids=lambda each: each[:40],
)
def test_a_tenant_is_told_which_condition_cannot_be_bounded(when, cause):
    for rule in {"decision": "deny", "when": when}, {"limit": {"sum": when, "max": 1, "per": "1h"}}:
        document = {"rules": [{"id": "big", "tool": "*"} | rule]}
        with pytest.raises(InvalidPolicy, match=f"The rule big .*{cause}"):
            check_tenant_policy(Policy.from_dict(document))
        with pytest.raises(InvalidPolicy, match=rf"rules\[0\].*{cause}"):
            read_tenant_policy(document)


async def test_a_costly_pattern_that_a_tenant_sends_is_never_compiled(stack, monkeypatch):
    gateway, compiled = await stack.gateway(), []
    monkeypatch.setattr(conditions, "compile_condition", compiled.append)
    token = stack.token(tenant="acme", session=None, scopes=["ops:write"])
    policy = {"rules": [ALLOW | {"when": r"args.a.matches(r'(?i)" + r"[\S]" * 400 + "')"}]}
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        response = await http.put(f"{gateway.url}/v1/ops/policy", json={"policy": policy, "replaces": 0})
    assert (response.is_client_error, compiled) == (True, [])
    assert "too large" in response.text


@pytest.mark.parametrize(
    ("when", "item", "fits", "too_many"),
    [
        ("size(args.a) > 0", [1], 8000, 13_000),
        ("args.a" + " + []" * 50 + " != []", [1], 500, 1000),
        ("[args.a + args.a].all(x, [x + x].all(y, y + y != []))", [1], 500, 2000),
        ("!args.a.contains('b')", "a", 1_000_000, 4_000_000),
        ("size(args.a.split('')) > 0", "a", 5000, 13_000),
        ("size(split(args.a, ',')) > 0", ",", 5000, 13_000),
        ("duration(args.a) > duration('0s')", "1s", 1000, 300_000),
        ("!args.a.matches('a[ab]{20}c')", "a", 20_000, 25_000),
        ("!(args.a + args.a).matches('a[ab]{200}c') || true", "a", 1000, 2000),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_step_of_a_tenants_condition_is_refused_if_the_call_makes_it_too_large(
    when, item, fits, too_many, caplog
):
    policy, large = tenants(when), CallRequest("s", "send", {"a": item * too_many})
    assert policy.evaluate(CallRequest("s", "send", {"a": item * fits} | PADDING)).decision == "allow"
    for ruling in policy.evaluate(large), policy.explain(large).ruling:
        assert (ruling.decision, ruling.reason, ruling.rule) == ("deny", "condition_failed", "big")
    assert policy.explain(large).rules[0].result == "failed"
    assert evaluate({"when": when}, **large.arguments).decision == "allow", (
        "The operator's has no such limit."
    )
    assert not caplog.records


def test_all_that_a_tenants_condition_reads_counts():
    policy = tenants(" && ".join(["client.a + resources != []"] * 10))
    for context, resources, decided in (9, 9, "allow"), (2000, 9, "deny"), (9, 2000, "deny"):
        call = CallRequest("s", "send", context={"a": [1] * context}, resources=("r",) * resources)
        assert policy.evaluate(call).decision == decided


async def test_a_thread_rests_after_each_long_step_of_a_tenants_policy(stack, monkeypatch):
    looks, rests = itertools.count(), []
    monkeypatch.setattr(pace, "thread_time", lambda: next(looks) / 100)
    monkeypatch.setattr(pace, "sleep", lambda _: rests.append(threading.current_thread()))
    await stack.client(tenant="acme", tools={"echo": echo})
    acme = (await stack.dispatcher()).tenant("acme")
    when = "args.to.exists(a, a == 'rests')"
    await acme.apply_policy(Policy.from_dict({"rules": [{"tool": "*", "when": when, "decision": "deny"}]}))

    assert (await acme.call("s1", "echo", {"to": [*MANY, "rests"]})).reason == "rule_denied"
    assert len(rests) > len(MANY) and threading.current_thread() not in rests


def test_a_tenants_policy_that_is_resting_holds_up_no_other(monkeypatch):
    """With no variable to load, its only rest is while its cost is worked out."""
    first, second = tenants("'rests' != ''"), tenants("'goes on' != ''")
    call, rulings = CallRequest("s", "send"), []
    other = threading.Thread(target=lambda: rulings.append(second.evaluate(call)))

    def rest():
        if other.ident is None:
            other.start()
            other.join(PATIENCE)
            assert rulings

    monkeypatch.setattr(conditions, "pause", rest)
    assert first.evaluate(call).decision == rulings[0].decision == "allow"


def test_only_a_small_step_of_a_tenants_condition_runs_on_the_event_loop(monkeypatch):
    monkeypatch.setattr(policy_module, "perf_counter", lambda: 0)
    policy = tenants("size(args.a) > 0")
    small, larger = (CallRequest("s", "send", {"a": [1] * each}) for each in (10, 2000))
    assert policy._evaluate_briefly(Question.of(small)).decision == "allow"
    assert policy._evaluate_briefly(Question.of(larger)) is None


@pytest.mark.parametrize(
    "when",
    [
        " || ".join(f"args.a + args.b != '{n} + args'" for n in range(30)),
        "+".join(["size(args.to)", "args.cc.size()"] * 10) + " < 500",
        "args.a in [" + "'a'," * 400 + "]",
        "(args.to + args.cc).all(a, a.lowerAscii().split('@')[1] in [args.b, 'ok.test'])",
        "args.to.all(a, args.cc.exists(b, a + b != tool))",
        r"args.to.filter(a, a.matches(r'(?i)^[\w.+-]{1,32}@(?:ok|\p{Greek}+)\.test$')) == args.to",
    ],
    ids=lambda each: each[:30],
)
def test_a_tenants_usual_conditions_pass(when):
    arguments = {"a": "a", "b": "b", "to": MANY[:10], "cc": MANY[:10]}
    assert tenants(when).evaluate(CallRequest("s", "send", arguments)).decision == "allow"


def test_the_deadline_holds_between_string_functions():
    condition, looks = Condition("args.a" + ".lowerAscii()" * 20 + " == 'a'"), itertools.count()
    question = Question.of(CallRequest("s", "send", {"a": "A"}))
    with pytest.raises(ConditionFailed, match="took too long"):
        Facts(question, Deadline(looks.__next__, 5), condition.new_context()).satisfy(condition, None)
    assert next(looks) == 7
