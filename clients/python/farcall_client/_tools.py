"""A tool's declaration and handler, given outright or read from a typed function."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import orjson
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from farcall_client._call import Call
from farcall_client._values import Attachment, Result, Unsendable, encode

Effect = Literal["read", "write", "send", "pay", "delete"]
Handler = Callable[[dict[str, Any], Call], Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Consent:
    """What the user is asked before the tool runs. Only categories can be remembered."""

    message: str
    categories: Sequence[str] = ()


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Tool:
    declaration: dict[str, Any]
    handler: Handler
    is_async: bool


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it only makes a coroutine, and so cannot block."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def make_tool(
    name: str,
    handler: Handler,
    *,
    timeout: float | None,
    consent: Consent | Mapping[str, Any] | str | None,
    **declared: object,
) -> Tool:
    """Freeze a declaration. The gateway is the judge of what it says."""
    if not isinstance(name, str) or not callable(handler):
        raise TypeError("A tool needs a name, and then a handler that takes (arguments, call).")
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError(f"The timeout of {name} must be a positive number of seconds.")
    declared |= {
        "name": name,
        "timeout_ms": None if timeout is None else math.ceil(timeout * 1000),
        "consent": Consent(consent) if isinstance(consent, str) else consent,
    }
    try:
        frozen = encode({key: value for key, value in declared.items() if value is not None}, depth=200)
    except Unsendable as error:
        raise ValueError(f"The declaration of {name} cannot be sent. {error}") from None
    return Tool(orjson.loads(frozen), handler, is_async(handler))


class _Untitled(GenerateJsonSchema):
    """A title that repeats the field's name only costs the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class TypedFunction:
    """A function's schemas, and a handler that calls it with converted arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        signature = inspect.signature(function, eval_str=True)
        inner = function.func if isinstance(function, functools.partial) else function
        hints = get_type_hints(inner, include_extras=True) if inspect.isroutine(inner) else {}
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description = inspect.getdoc(inner) or ""
        self._function = function
        self._call_parameters: list[str] = []
        self._positional: list[str] = []
        self._parameters: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(signature.parameters.items()):
            hint = hints.get(name, parameter.annotation)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"No schema can be made from `{parameter}`. Name each one, or use add_tool.")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            if hint is Call or hint == Call | None:
                self._call_parameters.append(name)
                continue
            # Fields go by alias, since a parameter may be called `schema`, `json` or `_id`.
            self._parameters[f"p{index}"] = name
            fields[f"p{index}"] = _field(name, Any if hint is parameter.empty else hint, parameter.default)
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.input_schema = self._model.model_json_schema(schema_generator=_Untitled)
        del self.input_schema["title"]
        self.output_schema = _output_schema(hints.get("return", signature.return_annotation))
        self.handler: Handler = self._invoke_async if is_async(function) else self._invoke

    def _invoke(self, arguments: dict[str, Any], call: Call) -> Any:
        # From JSON, so that a strict model still takes a date as text and a tuple as an array.
        converted = self._model.model_validate_json(orjson.dumps(arguments)).__dict__
        named = {name: converted[field] for field, name in self._parameters.items()}
        for name in self._call_parameters:
            named[name] = call
        positional = [named.pop(name) for name in self._positional]
        return self._function(*positional, **named)

    async def _invoke_async(self, arguments: dict[str, Any], call: Call) -> Any:
        return await self._invoke(arguments, call)


def _field(name: str, hint: Any, default: Any) -> Any:
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], inspect.Parameter.empty
    if get_origin(hint) is Annotated and any(getattr(each, "alias", None) for each in get_args(hint)[1:]):
        return hint, ... if default is inspect.Parameter.empty else default
    if default is inspect.Parameter.empty:
        return hint, Field(alias=name)
    return hint, Field(default, alias=name)


def _output_schema(hint: Any) -> dict[str, Any] | None:
    if hint in (inspect.Signature.empty, None, type(None)) or _mentions_attachments(hint):
        return None
    try:
        return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=_Untitled) or None
    except PydanticUserError:  # An output schema is optional; the value itself is still checked.
        return None


def _mentions_attachments(hint: Any) -> bool:
    return hint is Result or hint is Attachment or any(map(_mentions_attachments, get_args(hint)))
