"""CEL conditions: checked when a policy is read, and run against one call."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from farcall.base.cache import cached
from farcall.base.stopwatch import Stopwatch
from farcall.model.authorization import CallRequest
from farcall.model.values import clip
from farcall.policy.cost import LOADING_PASSES, MOST_WORK, most_passes, pattern_cost, pieces_of, values_in
from farcall.policy.deadline import Deadline
from farcall.policy.fields import suggestion
from farcall.policy.pace import pause
from farcall.policy.question import Question
from farcall.policy.urls import urls_in

if TYPE_CHECKING:
    import cel


def _only_reads(call: CallRequest) -> bool:
    return call.effect == "read" and not call.client_effect


def _all_named(call: CallRequest) -> bool:
    """An effect with no resources could be aimed anywhere, so it never counts as named."""
    if not (call.named and (call.resources or _only_reads(call))):
        return False
    names = {*(call.resources or ()), *urls_in(call.arguments)}
    return bool(names) and names.issubset(call.named)


_VARIABLES: dict[str, Callable[[CallRequest], Any]] = {
    "caller": lambda call: call.caller,
    "tenant": lambda call: call.tenant or "",
    "tool": lambda call: call.tool,
    "effect": lambda call: call.effect,
    "resources": lambda call: call.resources,
    "purpose": lambda call: call.purpose,
    "user": lambda call: {"id": call.user, "roles": call.roles},
    # The id goes last, so that the client's own context cannot supply it.
    "client": lambda call: {**call.context, "id": call.client},
    "session": lambda call: {"id": call.session, "labels": call.labels},
    "thread": lambda call: {"id": call.thread, "labels": call.thread_labels},
    "execution": lambda call: {"id": call.execution, "context": dict(call.execution_context)},
    "only_reads": _only_reads,
    "urls": lambda call: urls_in(call.arguments),
    "named": lambda call: call.named,
    "all_named": _all_named,
}
_NAMES = ("args", *_VARIABLES, "resource")
_FIELDS = {
    "user": ("id", "roles"),
    "session": ("id", "labels"),
    "thread": ("id", "labels"),
    "execution": ("id", "context"),
}
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_EXTENSIONS = ("lowerAscii", "upperAscii", "split", "trim")
_FUNCTIONS = (
    *("contains", "startsWith", "endsWith", "matches", "size", *_EXTENSIONS),
    *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
_MACROS = ("has", "all", "exists", "exists_one", "map", "filter")

_STRING = r"""[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_LONG_STRING = r"""(?s:[rR]("{3}|'{3}).*?\1|("{3}|'{3})(?:\\.|[^\\])*?\2)"""
_NOT_CODE = re.compile(rf"{_LONG_STRING}|{_STRING}|//.*")
_BOUND = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter)\s*\([^\w,]*(\w+)[^\w,]*,")
"""The parser takes `(x)`, `!!x` and `--x` for the name `x`."""
_FIELD = re.compile(r"(?<![\w.])(user|session|thread|execution)\s*\.\s*(\w+)\b(?!\s*\()")
_REGEX = re.compile(rf"\.matches\(\s*({_STRING})\s*\)")
_MATCHES = re.compile(r"\bmatches\s*\(")
_ARGUMENT = re.compile(r"\bargs\b(?:\s*\.\s*(\w+)\b(?!\s*(?:\(|//)))?")
_LOOP_EXITS = {"all": "false", "exists": "true"}
"""The body that ends a loop at once. CEL lets these two go on past an error, which ends any other."""
_LARGE_BYTES = 8192
_SLOW_REGEX_SECONDS = 0.005
_NONE, _UNNAMED = frozenset[str](), frozenset({""})
TOO_SLOW = "it took too long"

from_tenant = ContextVar("from_tenant", default=False)
"""Whether the policy that is being read is known to be a tenant's."""


class ConditionFailed(Exception):
    """The condition gave no answer. The text may quote arguments, so it is never put in a ruling."""


def _code(source: str) -> str:
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), source)


def tenants_cost(source: str) -> tuple[float, float]:
    """Its passes, and the values that it has itself. Raises `ValueError` if a tenant may not use it."""
    import cel

    pause()
    code = _code(source)
    if any(loop[1] == "map" for loop in _BOUND.finditer(code)):
        raise ValueError("uses `map`, which a tenant's policy may not; use `all`, `exists` or `filter`")
    if not all(_REGEX.match(source, search.start() - 1) for search in _MATCHES.finditer(code)):
        raise ValueError('must have one literal pattern in a tenant\'s policy, as in `.matches("^a+$")`')
    for literal in _REGEX.findall(source):
        try:
            pattern_cost(cel.evaluate(literal))
        except ValueError as error:
            raise ValueError(
                f"has the regular expression {clip(literal, 100)}, but in a tenant's policy {clip(str(error), 200)}"
            ) from None
    passes, values = most_passes(code, _NAMES), values_in(source) + sum(map(code.count, ",[{:"))
    if passes * values > MOST_WORK / 2:
        raise ValueError("does too much for one condition in a tenant's policy; divide it among rules")
    return passes, values


class Condition:
    """One compiled `when`. Raises `ValueError` for a mistake that can be seen without a call."""

    def __init__(self, source: str) -> None:
        # Importing cel takes half a second, which a policy with no conditions need not pay.
        import cel

        pause()
        try:
            self.program = cel.compile(source)
        except ValueError as error:
            found = re.search(r"<input>:(\d+):(\d+): (.*)", str(error))
            cause = (
                f"{found[3].partition(' expecting {')[0]}, at character {found[2]}" if found else str(error)
            )
            raise ValueError(f"is not valid CEL: {clip(cause, 200)}") from None

        self.source, code = source, _code(source)
        self._cost: tuple[float, float] | None = None
        loops = list(_BOUND.finditer(code))
        bound = {loop[2] for loop in loops}
        # These are too natural as names for an item, as `thread` is in a list of mail, to forbid.
        if hidden := bound.intersection(_NAMES) - {"thread", "urls", "named"}:
            raise ValueError(f"uses `{min(hidden)}` as a loop variable, which hides the call's; rename it")
        self.variables = frozenset(self.program.variables()) - bound - _TYPES
        for name in sorted(self.variables.difference(_NAMES)):
            raise ValueError(f"names the unknown variable `{name}`{suggestion(name, _NAMES)}")
        self.reads_resources = not self.variables.isdisjoint(("resource", "resources"))
        self.reads_named = not self.variables.isdisjoint(("named", "all_named"))
        self.from_request = self.variables.intersection(_VARIABLES)
        self.extensions = {
            name: cel.stdlib.STDLIB_FUNCTIONS[name]
            for name in self.program.functions()
            if name in _EXTENSIONS
        }
        self.new_context = cel.Context
        for name in self.program.functions():
            if name[0].isalpha() and name not in _FUNCTIONS:
                raise ValueError(
                    f"calls the unknown function `{name}`{suggestion(name, _FUNCTIONS + _MACROS)}"
                )
        for name, field in _FIELD.findall(code):
            if name not in bound and field not in _FIELDS[name]:
                raise ValueError(
                    f"names the unknown field `{name}.{field}`{suggestion(field, _FIELDS[name])}"
                )
        literals, searches, compiling = _REGEX.findall(source), list(_MATCHES.finditer(code)), Stopwatch()
        for literal in literals:
            pause()
            try:
                with compiling:
                    cel.evaluate(f'"".matches({literal})')
            except (RuntimeError, ValueError):
                raise ValueError(f"has the invalid regular expression {clip(literal, 100)}") from None
        self.regex_seconds = compiling.seconds
        """What its regular expressions take to compile, which the library does again at each use."""
        self.may_be_slow = self.regex_seconds > _SLOW_REGEX_SECONDS or len(searches) > len(literals)

        # Strings and comments are searched too: one name too many is harmless, and one too few is not.
        named = frozenset(_ARGUMENT.findall(source))
        self.arguments = None if "" in named else named
        """The arguments that it reads, or None if it may read any."""
        # The library has no limit on cost and holds the GIL. A call into Python in each pass of a loop, and before
        # each regular expression, gives both a way out.
        exits = {loop.end(): _LOOP_EXITS.get(loop[1], "1 / 0") for loop in loops}
        exits |= {search.end(): "1 / 0" for search in searches}
        self.checks_deadline = bool(exits)
        additions = {at: f" _has_passed() ? {body} : " for at, body in exits.items()}
        with_literals = filter(None, (_REGEX.match(source, search.start() - 1) for search in searches))
        additions |= {each.start(): f"._searchable({each[1]})" for each in with_literals}
        if additions:
            for at in sorted(additions, reverse=True):
                source = source[:at] + additions[at] + source[at:]
            self.program = cel.compile(source)

    @property
    def cost(self) -> tuple[float, float]:
        # In Python 3.11, `cached_property` would hold one lock for all conditions while this waits for its turn.
        self._cost = self._cost or tenants_cost(self.source)
        return self._cost


def _compiled_bytes(source: str) -> int:
    return 2000 + 50 * len(source)


compile_condition = cached(16 * 1024 * 1024, _compiled_bytes)(Condition)


def read_condition(source: str) -> Condition:
    """A tenant's is checked first, since compiling a regular expression is a step too."""
    if from_tenant.get():
        tenants_cost(source)
    return compile_condition(source)


class Facts:
    """One call as CEL sees it. It is given only the variables and functions that a condition names."""

    __slots__ = ("_context", "_deadline", "_loaded", "_named", "_question", "_request", "_sizes")

    def __init__(self, question: Question, deadline: Deadline, context: "cel.Context") -> None:
        self._question = question
        self._request: CallRequest | None = None
        self._context = context
        self._deadline = deadline
        self._loaded = _NONE
        self._named: frozenset[str] | None = _UNNAMED
        """Which arguments the context has: None for all, and at first what no condition names."""
        self._sizes: dict[str, float] = {}
        """For a tenant's policy, the values in each variable that is loaded."""

    def satisfy(self, condition: Condition, resource: str | None) -> bool:
        """Whether the condition holds. Raises `ConditionFailed` if it gives anything but true or false."""
        answer = self.value(condition, resource)
        if not isinstance(answer, bool):
            raise ConditionFailed(f"it gave {type(answer).__name__}, not true or false")
        return answer

    def value(self, condition: Condition, resource: str | None = None) -> object:
        """What the expression gives. Raises `ConditionFailed`."""
        context = self._context
        if condition.reads_resources and self._question.resources is None:
            raise ConditionFailed("nothing says what this tool's resources are")
        if condition.may_be_slow and self._deadline.brief:
            self._deadline.passed = True
            raise ConditionFailed(TOO_SLOW)
        try:
            if "args" in condition.variables and condition.arguments != self._named:
                self._load_arguments(condition.arguments)
            if condition.checks_deadline:
                context.add_function("_has_passed", self._deadline.has_passed)
                context.add_function("_searchable", self._searchable)
            if not condition.from_request <= self._loaded:
                self._load_variables(condition.from_request)
            if condition.extensions:
                for name, function in condition.extensions.items():
                    context.add_function(name, partial(self._extension, condition, name, function))
            if "resource" in condition.variables:
                self._load("resource", resource)
            if not self._affords(condition):
                raise ConditionFailed(TOO_SLOW)
            answer = condition.program.execute(context)
        except KeyError as error:
            raise ConditionFailed(f"there is no field {clip(str(error), 100)}; guard it with has()") from None
        except Exception as error:
            if self._deadline.passed:
                raise ConditionFailed(TOO_SLOW) from None
            # The library reports a known function on the wrong type as an undefined one.
            text = re.sub(r"^Undefined variable or function: ('\w+').*", r"\1 got the wrong type", str(error))
            raise ConditionFailed(clip(text.partition(". ")[0], 200)) from None
        if self._deadline.passed:  # A loop that was ended early gave a made-up answer.
            raise ConditionFailed(TOO_SLOW)
        return answer

    def _extension(
        self, condition: Condition, name: str, function: Callable[..., object], *arguments: object
    ) -> object:
        if self._deadline.has_passed():
            raise ConditionFailed(TOO_SLOW)
        # The library logs what is raised here. Any answer will do once the deadline has passed.
        if name == "split" and not self._affords(condition, pieces_of(*arguments)):
            return ""
        return function(*arguments)

    def _searchable(self, text: object, pattern: str) -> object:
        if self._deadline.most_work and isinstance(text, str):
            return text if self._deadline.allows(pattern_cost(pattern).of(text)) else None
        return text

    def _affords(self, condition: Condition, more_values: int = 0) -> bool:
        if not self._deadline.most_work:
            return True
        passes, values = condition.cost
        values += sum(self._sizes[name] for name in condition.variables) + more_values
        return self._deadline.allows(passes * values)

    def _load(self, name: str, value: object) -> None:
        if self._deadline.most_work:
            self._sizes[name] = values_in(value)
            if not self._deadline.allows(LOADING_PASSES * self._sizes[name]):
                raise ConditionFailed(TOO_SLOW)
        self._context.add_variable(name, value)
        pause()

    def _load_variables(self, names: frozenset[str]) -> None:
        request = self._request = self._request or self._question.request()
        if "urls" in names or ("all_named" in names and request.named):
            self._refuse_if_slow(request.arguments)
        for name in names - self._loaded:
            self._load(name, _VARIABLES[name](request))
        self._loaded |= names

    def _load_arguments(self, named: frozenset[str] | None) -> None:
        """Load only those named: the library converts each value slowly, and copies them all for each resource."""
        given = self._question.arguments
        arguments = dict(given) if named is None else {name: given[name] for name in named if name in given}
        self._refuse_if_slow(arguments)
        self._load("args", arguments)
        self._named = named

    def _refuse_if_slow(self, arguments: object) -> None:
        if self._deadline.brief and _is_large(arguments):
            self._deadline.passed = True
            raise ConditionFailed(TOO_SLOW)


def _is_large(value: object) -> bool:
    try:
        return len(orjson.dumps(value)) > _LARGE_BYTES
    except orjson.JSONEncodeError:  # Only a `CallRequest` that was made by hand can hold what is not JSON.
        return False
