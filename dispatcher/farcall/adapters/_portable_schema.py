"""Rewrites a JSON Schema in the few keywords that every provider accepts.

Each subschema comes out as a lone `anyOf`, or with at most one `type` and that type's `properties`,
`required`, `items`, `enum` of strings and bounds. References are written out. The result admits every value
that the declared schema does, and what it cannot say in keywords it quotes in a description.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

import orjson

from farcall.base.cache import Cache
from farcall.schemas.graph import Linker, Node, follow_pointer

Json = dict[str, Any]
Form = list[Json]
"""Subschemas that a value must all fit. A schema with unions has a form for each choice of branches."""

_DEPTHS = (8, 4, 2, 1)
"""Levels of properties and items to write out. The first whose result fits is used."""
_SPARE_BYTES = 32 * 1024
"""A result may take this much more than twice the declared schema."""
_LARGEST_BOUND = 2**31
"""Providers read bounds into fixed-size integers. Larger ones are quoted."""
_ANY_INTEGER = {"minimum": 1 - 2**53, "maximum": 2**53 - 1}
"""The bounds that zod puts on every integer. No argument can be outside them anyway."""

_PROPERTY_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")
_QUOTED_REFERENCE = re.compile(r'[rR]ef":"(#[^"]*)"')
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SHAPING = {*_REFERENCES, "allOf", "anyOf", "oneOf", "type", "enum", "const", "properties", "items"}
_UNTOLD = {"$schema", "$defs", "definitions", "$comment", "$recursiveAnchor", "discriminator"}
_ANNOTATIONS = {"description", "title", "default", "examples"}
_BOUNDS = {
    "object": (),
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
    "null": (),
}
_KINDS: dict[str, type | tuple[type, ...]] = {
    "properties": dict,
    **dict.fromkeys(("type", "title", "description", *_REFERENCES), str),
    **dict.fromkeys(("required", "enum", "allOf", "anyOf", "oneOf", "prefixItems"), list),
    **{word: (int, float) for words in _BOUNDS.values() for word in words},
}
_TYPES = {dict: "object", list: "array", str: "string", float: "number", int: "integer", bool: "boolean"}
_CLOSED = "No other properties."
_ANY_OBJECT = {"type": "object", "properties": {}}
_NOTHING = {"type": "null", "description": "No value is valid here. Leave it out."}


class Rewritten(NamedTuple):
    json: bytes
    note: str
    """Added to the tool's description, since some chat templates drop the root schema's description."""
    real_names: Mapping[str, str]


_rewritten: Cache[Rewritten] = Cache(16 * 1024 * 1024)


def rewrite(declared: bytes) -> Rewritten:
    if known := _rewritten.get(declared):
        return known
    made = _rewrite(declared)
    size = 2 * len(declared) + len(made.json) + len(made.note) + 200 * len(made.real_names)
    return _rewritten.put(declared, made, size)


def _rewrite(declared: bytes) -> Rewritten:
    source = _Source(declared)
    limit = 2 * len(declared) + _SPARE_BYTES
    for depth in _DEPTHS:
        with suppress(_TooLarge):
            writer = _Writer(source, limit)
            schema, note = writer.root(depth)
            if len(orjson.dumps([schema, note])) <= limit:
                return Rewritten(orjson.dumps(schema), note, MappingProxyType(writer.real_names))
    return Rewritten(
        orjson.dumps(_ANY_OBJECT), f"The arguments must match: {declared.decode()}", MappingProxyType({})
    )


class _TooLarge(Exception):
    pass


class _Source(Linker):
    """The declared schema with its references resolved, less the keywords that its draft ignores."""

    def __init__(self, declared: bytes) -> None:
        self.words = set(re.findall(r"\w+", declared.decode()))
        self.subschemas: list[Json] = []
        super().__init__(orjson.loads(declared))
        pointers = {schema[keyword] for _, schema, keyword, _ in self.references}
        self.by_pointer = {pointer: follow_pointer(self.root, pointer)[-1] for pointer in pointers}
        draft = str(self.root.get("$schema"))
        is_old = "draft-0" in draft
        ignored = _UNTOLD | ({"const"} if "draft-04" in draft else set())
        ignored |= {"prefixItems", "$dynamicRef"} if is_old or "2019-09" in draft else set()
        ignored |= set() if "2019-09" in draft else {"$recursiveRef"}
        for schema in self.subschemas:
            stands_alone = is_old and "$ref" in schema
            for word in schema.keys() - {"$ref", *_ANNOTATIONS} if stands_alone else schema.keys() & ignored:
                del schema[word]
            for word in [word for word, value in schema.items() if not _is_well_formed(word, value)]:
                del schema[word]
        self._types = {id(schema): _own_types(schema) for schema in self.subschemas}

    def types(self, form: Form) -> set[str]:
        return set(_BOUNDS).intersection(*(self._types[id(part)] for part in form))

    def add_patterns(self, node: Node, schema: Json) -> None:
        """Called once for each subschema. Patterns are only quoted here, so none is compiled."""
        self.subschemas.append(schema)


class _Writer:
    """One attempt. It raises `_TooLarge` once its steps and the text that it has written pass `room`."""

    def __init__(self, source: _Source, room: int) -> None:
        self.source = source
        self.room = room
        self.real_names: dict[str, str] = {}
        self.stand_ins: dict[str, str] = {}
        self.quoted_pointers: list[str] = []

    def spend(self, amount: int) -> None:
        self.room -= amount
        if self.room < 0:
            raise _TooLarge

    def root(self, depth: int) -> tuple[Json, str]:
        """Providers take only a plain object at the top, so the forms of a union there are merged."""
        forms = [form for form in self.forms([self.source.root]) if "object" in self.source.types(form)]
        if not forms:
            return _ANY_OBJECT, "No arguments are valid."
        schema = self.object(forms, depth, frozenset())
        in_all = set.intersection(*({id(part) for part in form} for form in forms))
        shared = [part for part in forms[0] if id(part) in in_all]
        shown = {*_REFERENCES, "allOf", "type", "properties", "required", "title"}
        # Most schemas are closed, so keep this out of the tool's description.
        if any(map(_is_closed, shared)):
            schema["description"] = _CLOSED
            shown.add("additionalProperties")
        notes = [self.note(part, shown) for part in shared]
        targets: dict[str, str] = {}
        for pointer in self.quoted_pointers:  # The list grows as targets are quoted.
            if pointer not in targets and pointer in self.source.by_pointer:
                targets[pointer] = f"{pointer} is {self.quote(self.source.by_pointer[pointer])}"
        return schema, _lines([*notes, *targets.values()])

    def forms(self, schemas: Iterable[Any]) -> list[Form]:
        """The ways to fit all of `schemas`."""
        choices: list[list[Form]] = []
        for schema in schemas:
            self.spend(8)
            if not isinstance(schema, dict):
                choices.append([] if schema is False else [[]])
                continue
            choices.append([[schema]])
            targets = [self.source.by_pointer[schema[word]] for word in _REFERENCES if word in schema]
            if others := targets + schema.get("allOf", []):
                choices.append(self.forms(others))
            for word in self.unions(schema):
                choices.append([form for branch in schema[word] for form in self.forms([branch])])
        forms = []
        for chosen in product(*choices):
            forms.append([part for form in chosen for part in form])
            self.spend(len(chosen) + len(forms[-1]))
        return forms

    def unions(self, schema: Json) -> list[str]:
        """The schema's unions that are worth writing out. One that only lists required properties is not."""
        words = [word for word in ("anyOf", "oneOf") if word in schema]
        self.spend(sum(len(schema[word]) for word in words))
        return [
            word
            for word in words
            if any(isinstance(each, dict) and each.keys() & _SHAPING for each in schema[word])
        ]

    def either(self, options: Iterable[list[Any]], depth: int, above: frozenset[int], note: str = "") -> Json:
        """A schema for a value that fits all the schemas of any one option."""
        distinct = {tuple(map(id, schemas)): schemas for schemas in options}.values()
        branches = [each for schemas in distinct for each in self.branches(schemas, depth, above)]
        if len(branches) > 1:
            branches = list({orjson.dumps(each): each for each in branches}.values())
        first, *others = sorted(branches, key=lambda each: "type" not in each) or [_NOTHING]
        # Gemini allows nothing beside `anyOf`, not even a description.
        first = _described(first, [note])
        return {"anyOf": [first, *others]} if others else first

    def branches(self, schemas: list[Any], depth: int, above: frozenset[int]) -> list[Json]:
        typed = [(form, types) for form in self.forms(schemas) if (types := self.source.types(form))]
        if typed and (depth == 0 or any(id(part) in above for form, _ in typed for part in form)):
            # Too deep, or inside itself: show only the types, and quote the rest.
            first, *others = self.by_type([], set().union(*(types for _, types in typed)), 0, above)[0]
            notes = [self.note(each, {"type"}) for each in schemas if isinstance(each, dict)]
            return [_described(first, notes), *others]
        branches: list[Json] = []
        told: set[int] = set()
        # A union's description goes on its first branch, so the null branch sorts last.
        for form, types in sorted(typed, key=lambda each: each[1] == {"null"}):
            (first, *others), shown = self.by_type(form, types, depth, above)
            notes = []
            for part in form:
                if id(part) not in told:
                    told.add(id(part))
                    words = {*_REFERENCES, "allOf", "type", *self.unions(part), *shown.get(id(part), ())}
                    notes.append(self.note(part, words))
            branches += [_described(first, notes), *others]
        return branches

    def by_type(
        self, form: Form, types: set[str], depth: int, above: frozenset[int]
    ) -> tuple[list[Json], dict[int, set[str]]]:
        """A schema for each of a form's types, and the keywords of each part that they show in full."""
        shown: dict[int, set[str]] = {id(part): set() for part in form}
        is_any = types == _BOUNDS.keys()
        if is_any:
            implied = {"properties": "object", "items": "array", "prefixItems": "array"}
            types = {kind for word, kind in implied.items() if any(word in part for part in form)}
        branches = []
        for kind in _BOUNDS:
            if kind not in types or (kind == "integer" and "number" in types):
                continue
            self.spend(16 + len(above) // 16)
            schema: Json = {"type": kind}
            if kind == "object":
                schema = self.object([form], depth, above)
                for words in shown.values():
                    words |= {"properties", "required"}
            elif kind == "array":
                part = next((each for each in form if "items" in each or "prefixItems" in each), {})
                schema["items"] = self.items(part, depth, above | {id(each) for each in form}) if part else {}
                if part and "prefixItems" not in part and not isinstance(part["items"], list):
                    shown[id(part)].add("items")
            for part in form:
                self.spend(len(_values(part) or ()))
                shown[id(part)] |= _add_limits(schema, part)
            self.spend(sum(map(len, schema.get("enum", ()))))
            branches.append(schema)
        return [*branches, {}] if is_any else branches, shown

    def object(self, forms: list[Form], depth: int, above: frozenset[int]) -> Json:
        parts = [part for form in forms for part in form]
        above |= {id(part) for part in parts}
        names: dict[str, None] = {}
        for part in parts:
            for word in ("properties", "required"):  # Gemini refuses to require what is not a property.
                self.spend(len(part.get(word, ())))
                names |= dict.fromkeys(part.get(word, ()))
        self.spend(sum(len(name) + 16 + len(parts) // 4 for name in names))
        properties = {}
        for name in names:
            options = ([each for part in form for each in _of_member(part, name)] for form in forms)
            shown = name if _PROPERTY_NAME.fullmatch(name) else self.stand_in(name)
            note = "" if shown == name else f"Stands for {self.quote(name)}."
            properties[shown] = self.either(options, depth - 1, above, note)
        always = set.intersection(
            *({name for part in form for name in part.get("required", ())} for form in forms)
        )
        required = [self.stand_ins.get(name, name) for name in names if name in always]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def items(self, array: Json, depth: int, above: frozenset[int]) -> Json:
        """Every item of a tuple is shown as any of them."""
        if isinstance(array.get("items"), list):
            positions, rest = array["items"], array.get("additionalItems", True)
        else:
            positions, rest = array.get("prefixItems", []), array.get("items", True)
        is_closed = positions and "maxItems" in array and array["maxItems"] <= len(positions)
        self.spend(len(positions))
        return self.either([[each] for each in positions + ([] if is_closed else [rest])], depth - 1, above)

    def stand_in(self, name: str) -> str:
        stem = re.sub(r"[^a-zA-Z0-9_]+", "_", name).strip("_")
        stem = (f"_{stem}" if stem[:1].isdigit() else stem)[:55]
        digest = name
        while name not in self.stand_ins:
            digest = sha256(digest.encode()).hexdigest()
            candidate = f"{stem}_{digest[:8]}"
            if candidate not in self.real_names and candidate not in self.source.words:
                self.stand_ins[name], self.real_names[candidate] = candidate, name
        return self.stand_ins[name]

    def note(self, part: Json, shown: Collection[str]) -> str:
        """The part's description, and its keywords that are not `shown`."""
        self.spend(len(part))
        rest = {word: value for word, value in part.items() if word not in shown}
        title = rest.pop("title", "")
        text = rest.pop("description", title)
        self.spend(len(text))
        if _is_closed(rest):
            del rest["additionalProperties"]
            text = _lines([text, _CLOSED])
        return _lines([text, f"Also: {self.quote(rest)}" if rest else ""])

    def quote(self, value: Any) -> str:
        text = orjson.dumps(value).decode()
        self.spend(len(text))
        self.quoted_pointers += _QUOTED_REFERENCE.findall(text)
        return text


def _add_limits(schema: Json, part: Json) -> set[str]:
    """Copy the bounds and choices that suit the type of `schema`. Returns the keywords that need no note."""
    shown = set()
    for word in _BOUNDS[schema["type"]]:
        if word in part and word not in schema and abs(part[word]) <= _LARGEST_BOUND:
            schema[word] = int(part[word]) if part[word] % 1 == 0 else part[word]
            shown.add(word)
        elif schema["type"] == "integer" and part.get(word) == _ANY_INTEGER[word]:
            shown.add(word)
    values = _values(part)
    # Gemini takes only strings in an enum, and no empty one.
    if schema["type"] == "string" and "enum" not in schema and values and "" not in values:
        schema["enum"] = list(dict.fromkeys(each for each in values if isinstance(each, str)))
        if all(each is None or isinstance(each, str) for each in values):
            shown.add("const" if "const" in part else "enum")
    return shown


def _is_closed(part: Json) -> bool:
    return part.get("additionalProperties") is False and "patternProperties" not in part


def _values(part: Json) -> list[Any] | None:
    return [part["const"]] if "const" in part else part.get("enum")


def _is_well_formed(word: str, value: Any) -> bool:
    """The validator overlooks some mistakes, in definitions that are not where its draft expects them."""
    if word in ("type", "required") and isinstance(value, list):
        return all(isinstance(each, str) for each in value)
    return isinstance(value, _KINDS.get(word, object))


def _own_types(schema: Json) -> set[str]:
    """The types that its `type`, `const` and `enum` leave open."""
    types = set(_BOUNDS)
    if named := schema.get("type"):
        types &= _with_integers([named] if isinstance(named, str) else named)
    if (values := _values(schema)) is not None:
        types &= _with_integers(_TYPES.get(type(value), "null") for value in values)
    return types


def _with_integers(types: Iterable[str]) -> set[str]:
    named = set(types)
    return named | {"integer"} if "number" in named else named


def _of_member(part: Json, name: str) -> list[Any]:
    """The subschema that `part` surely applies to a member of this name, if there is one."""
    if name in part.get("properties", ()):
        return [part["properties"][name]]
    if "additionalProperties" in part and "patternProperties" not in part:
        return [part["additionalProperties"]]
    return []


def _lines(notes: list[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, notes)))


def _described(schema: Json, notes: list[str]) -> Json:
    text = _lines([*notes, schema.get("description", "")])
    return schema | {"description": text} if text else schema
