"""The three formats that a policy may come in, merged into farcall's own."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, Field

from farcall.base.errors import InvalidPolicy
from farcall.base.visible import visible
from farcall.model.tools import Consent, Effect, Label, ToolName
from farcall.model.values import clip
from farcall.policy.catalogue import CatalogueEntry
from farcall.policy.fields import STORED, Flag, InputSchema, OneOrMany, OutputSchema, Seconds, Section
from farcall.policy.mistakes import MAX_SHOWN, Mistakes, Model
from farcall.policy.presets import Preset, Presets
from farcall.policy.rules import Name, RuleSpec
from farcall.policy.syntax import Document, Path, Reading

Authorizers = Annotated[
    tuple[Name, ...], OneOrMany, AfterValidator(lambda names: tuple(dict.fromkeys(names)))
]


class PolicySpec(Section):
    """farcall's own format, which is also the stored one."""

    presets: Presets = ()
    track_untrusted: Flag = False
    tools: tuple[CatalogueEntry, ...] = ()
    rules: tuple[RuleSpec, ...] = ()
    authorizers: Authorizers = ()

    def expanded(self) -> "PolicySpec":
        """The same policy, with its presets written out."""
        if not self.presets:
            return self
        rules = (*self.rules, *(rule for preset in self.presets for rule in preset.rules()))
        return self.model_copy(update={"presets": (), "track_untrusted": True, "rules": rules})


class _Outline(Section):
    """The top of a file. Items are checked one by one, so that a bad one hides no other mistake."""

    presets: Presets = ()
    track_untrusted: Flag = False
    tools: list[Any] = Field(default_factory=list)
    rules: list[Any] = Field(default_factory=list)
    authorizers: Authorizers = ()


class _AmlPolicy(Section):
    protocol: Literal["aml-action-policy/1"]
    rules: list[Any]


class _AmlRule(Section):
    tool: ToolName
    effect: Effect
    resource: Name
    requires_approval: Flag


class _OmniaSpec(Section):
    handlers: list[Any]


class _OmniaRegistry(Section):
    may_be_null = True

    apiVersion: Literal["omnia.altairalabs.ai/v1alpha1"]
    kind: Literal["ToolRegistry"]
    metadata: Any = None
    spec: _OmniaSpec
    status: Any = None


class _OmniaTool(Section):
    name: ToolName
    description: Annotated[str, Field(max_length=16_384)] | None = None
    inputSchema: InputSchema
    outputSchema: OutputSchema | None = None


class _OmniaClientConfig(Section):
    may_be_null = True

    consentMessage: Annotated[str, Field(max_length=2000)] | None = None
    categories: Annotated[tuple[Label, ...], Field(max_length=16)] | None = None


class _OmniaHandler(Section):
    name: Name
    type: Literal["client"]
    tool: _OmniaTool
    clientConfig: _OmniaClientConfig | None = None
    timeout: Seconds | None = None


def restore(document: bytes) -> PolicySpec:
    """The policy that was stored as `document`."""
    try:
        value = orjson.loads(document)
    except orjson.JSONDecodeError as error:
        raise InvalidPolicy(f"stored policy: invalid JSON: {error}") from None
    mistakes = Mistakes(STORED)
    spec = mistakes.validate(PolicySpec, value, Document("stored policy", value))
    mistakes.raise_any()
    assert spec is not None
    return spec


def merge(readings: Iterable[Reading]) -> tuple[PolicySpec, tuple[str, ...]]:
    """One policy from every document, and notes for its author. Raises `InvalidPolicy`."""
    merger = _Merger()
    for reading in readings:
        merger.mistakes.found += reading.mistakes
        if not reading.documents and not reading.mistakes:
            # More likely a failed copy than a wish to deny everything.
            merger.mistakes.found.append(
                f"{reading.source}:1:1: is empty; to deny every call, write `rules: []`"
            )
        for document in reading.documents:
            merger.add(document)
    merger.mistakes.raise_any()
    spec = PolicySpec(
        presets=tuple(merger.presets.values()),
        track_untrusted=merger.track_untrusted,
        tools=tuple(merger.tools.values()),
        rules=tuple(merger.rules),
        authorizers=tuple(merger.authorizers),
    )
    return spec, tuple(visible(note) for note in merger.notes + _advice(spec))


def _advice(spec: PolicySpec) -> list[str]:
    if all(rule.decision in ("deny", None) or rule.tighten for rule in spec.rules):
        return ["No rule allows or asks, so as the operator's policy it denies every call."]
    mapped = {entry.name for entry in spec.tools if entry.resources is not None}
    named = {tool: None for rule in spec.rules if rule.resource for tool in rule.tool if "*" not in tool}
    return [
        f"Rules name resources of {tool}, but the catalogue gives it no `resources`. Unless the host maps "
        "them, those rules never allow it, and they ask or deny whatever its arguments."
        for tool in named
        if tool not in mapped
    ]


class _Merger:
    def __init__(self) -> None:
        self.mistakes = Mistakes()
        self.notes: list[str] = []
        self.tools: dict[str, CatalogueEntry] = {}
        self.rules: list[RuleSpec] = []
        self.authorizers: list[str] = []
        self.presets: dict[str, Preset] = {}
        self.track_untrusted = False
        self._first: dict[object, str] = {}

    def add(self, document: Document) -> None:
        value = document.value
        if not isinstance(value, dict):
            self.mistakes.add(
                document, (), "a policy must be a mapping with keys such as `rules` and `tools`"
            )
        elif "protocol" in value:
            self._add_aml(document)
        elif value.keys() & {"apiVersion", "kind", "spec"}:
            self._add_omnia(document)
        else:
            self._add_own(document)

    def _items(self, document: Document, path: Path) -> Iterator[tuple[Path, Any]]:
        value = document.value
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        for index, item in enumerate(value if isinstance(value, list) else ()):
            if len(self.mistakes.found) > MAX_SHOWN:
                return
            yield (*path, index), item

    def _valid(self, model: type[Model], document: Document, key: str) -> Iterator[tuple[Path, Model]]:
        for path, item in self._items(document, (key,)):
            if (valid := self.mistakes.validate(model, item, document, path)) is not None:
                yield path, valid

    def _once(self, identity: object, document: Document, path: Path, cause: str) -> bool:
        if identity in self._first:
            self.mistakes.add(document, path, f"{cause}; see also {self._first[identity]}")
            return False
        self._first[identity] = document.where(path)
        return True

    def _add_own(self, document: Document) -> None:
        if outline := self.mistakes.validate(_Outline, document.value, document):
            self.authorizers += outline.authorizers
            self.track_untrusted |= outline.track_untrusted
            for preset in outline.presets:
                self._add_preset(preset, document)
        for path, entry in self._valid(CatalogueEntry, document, "tools"):
            self._add_tool({key: getattr(entry, key) for key in entry.model_fields_set}, document, path)
        for path, rule in self._valid(RuleSpec, document, "rules"):
            self._add_rule(rule, document, path)

    def _add_preset(self, preset: Preset, document: Document) -> None:
        if self.presets.get(preset.name) == preset:
            return
        cause = f"the preset `{preset.name}` is given with other options"
        if self._once(("preset", preset.name), document, ("presets",), cause):
            self.presets[preset.name] = preset
            for rule in preset.rules():
                self._once(("rule", rule.id), document, ("presets",), f"two rules have the id `{rule.id}`")

    def _add_rule(self, rule: RuleSpec, document: Document, path: Path) -> None:
        name = rule.id or f"rules[{len(self.rules)}]"
        self._once(("rule", name), document, (*path, "id"), f"two rules have the id `{name}`")
        self.rules.append(rule)

    def _add_tool(self, fields: dict[str, Any], document: Document, path: Path) -> None:
        """Another document may add to an entry, as an effect to an Omnia tool, but never contradict it."""
        name = fields["name"]
        if not self._once(("tool", name, id(document)), document, path, f"`{name}` is listed twice"):
            return
        first = self._first.setdefault(("tool", name), document.where(path))
        if earlier := self.tools.get(name):
            for key in sorted(earlier.model_fields_set):
                if fields.setdefault(key, getattr(earlier, key)) != getattr(earlier, key):
                    self.mistakes.add(document, path, f"`{name}` has another `{key}` at {first}")
        if entry := self.mistakes.validate(CatalogueEntry, fields, document, path):
            self.tools[name] = entry

    def _add_aml(self, document: Document) -> None:
        self.mistakes.validate(_AmlPolicy, document.value, document)
        for path, rule in self._valid(_AmlRule, document, "rules"):
            action = (rule.tool, rule.effect, rule.resource)
            self._once(("aml", action), document, path, "two rules have the same tool, effect and resource")
            spec = RuleSpec(
                tool=(rule.tool,),
                effect=(rule.effect,),
                resource=(rule.resource,),
                exact=True,
                decision="ask" if rule.requires_approval else "allow",
            )
            self._add_rule(spec, document, path)

    def _add_omnia(self, document: Document) -> None:
        if document.value.get("kind", "ToolRegistry") != "ToolRegistry":
            self.mistakes.add(document, ("kind",), "must be `ToolRegistry`, the only kind that farcall reads")
            return
        self.mistakes.validate(_OmniaRegistry, document.value, document)
        for path, item in self._items(document, ("spec", "handlers")):
            kind = item.get("type") if isinstance(item, dict) else None
            # A misspelt `client` is a mistake: skipping it would drop the tool's consent.
            if isinstance(kind, str) and kind and not get_close_matches(kind.lower(), ["client"], cutoff=0.7):
                name = item.get("name")
                label = f"handler {clip(name, 100)}" if isinstance(name, str) else "a handler"
                self.notes.append(
                    f"{document.where(path)}: skipped {label}: its type is {clip(kind, 40)}, not client."
                )
            elif handler := self.mistakes.validate(_OmniaHandler, item, document, path):
                self._add_tool(_omnia_fields(handler), document, path)


def _omnia_fields(handler: _OmniaHandler) -> dict[str, Any]:
    tool, config = handler.tool, handler.clientConfig or _OmniaClientConfig()
    fields: dict[str, Any] = {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.inputSchema,
        "output_schema": tool.outputSchema,
        "timeout": handler.timeout,
    }
    if config.consentMessage and config.consentMessage.strip():
        fields["consent"] = Consent(message=config.consentMessage, categories=config.categories or ())
    else:
        # Nobody is asked, but flow rules still see what kind of data the tool gave.
        fields["labels"] = config.categories or None
    return {key: value for key, value in fields.items() if value is not None}
