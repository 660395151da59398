import gc
import json
import re
import socket
import tracemalloc
from datetime import datetime
from itertools import product
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from farcall.base.cache import Cache
from farcall.base.errors import InvalidTool
from farcall.documents.policies import NO_POLICY, PolicyInForce
from farcall.schemas import compiling
from farcall.schemas.compiling import SchemaText, cached_schema, check_declaration, compile_schema
from farcall.sessions.toolsets import Toolset

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
TOO_COSTLY = "too large or too deeply nested to check"


def refused(schema):
    with pytest.raises(InvalidTool) as caught:
        compile_schema(schema)
    return str(caught.value)


def nest(levels, value, wrap):
    for _ in range(levels):
        value = wrap(value)
    return value


def test_a_problem_lists_several_errors_with_their_paths():
    schema = compile_schema(
        {
            "properties": {"to": {"items": {"type": "string"}}, "n": {"maximum": 3}},
            "required": ["body"],
            "additionalProperties": False,
        }
    )
    problem = schema.problem({"to": ["a", 1], "n": 4, "bdy": ""})
    for said in ('to[1]: 1 is not of type "string"', "n: 4 is greater", '"body" is a required', "bdy"):
        assert said in problem


@pytest.mark.parametrize(
    "value", [[1] * 1000, [1] * 200_000, [["x" * 500_000]]], ids=["many", "huge", "long"]
)
def test_a_problem_is_short_however_wrong_the_value(value):
    problem = compile_schema({"items": {"type": "string"}}).problem(value)
    assert problem.startswith("[0]: ")
    assert 'is not of type "string"' in problem
    assert len(problem) < 1000


def test_the_digest_ignores_key_order_and_the_spelling_of_numbers():
    schema = compile_schema({"type": "integer", "maximum": 7})
    assert re.fullmatch("[0-9a-f]{16}", schema.digest)
    assert compile_schema({"maximum": 7.0, "type": "integer"}) is schema is cached_schema(schema.digest)
    assert compile_schema({"maximum": 8, "type": "integer"}).digest != schema.digest


def test_the_stored_json_is_the_schema_as_given():
    given = {"$id": "urn:x", "$defs": {"a": {"$anchor": "a", "pattern": "^(?!x)"}}, "items": {"$ref": "#a"}}
    before = json.dumps(given)
    compile_schema(given)
    assert json.dumps(json.loads(SchemaText.of(given).json)) == before == json.dumps(given)


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(compiling, "_cache", Cache(20_000))
    first, second = compile_schema({"const": 1}), compile_schema({"const": 2})
    for number in range(3, 12):
        cached_schema(first.digest)
        compile_schema({"const": number})
    assert (cached_schema(first.digest), cached_schema(second.digest)) == (first, None)


WIDE = [
    {"prefixItems": [{}] * 1000},
    {"anyOf": [{"not": {}}] * 500},
    {"properties": {f"p{number}": {"type": "string"} for number in range(1000)}},
]


def bytes_left_by(work):
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wide", WIDE)
def test_the_cache_counts_what_many_small_subschemas_take(monkeypatch, wide):
    monkeypatch.setattr(compiling, "_cache", Cache(8_000_000))
    held = bytes_left_by(lambda: [compile_schema(wide | {"title": str(n)}).digest for n in range(24)])
    assert held < 8_000_000


def test_a_toolset_keeps_no_compiled_schema_alive(monkeypatch):
    monkeypatch.setattr(compiling, "_cache", Cache(20_000))
    declared = json.dumps({"name": "wide", "input_schema": WIDE[0] | {"required": ["a"]}}).encode()
    toolset, in_force = Toolset("digest", {"wide": ("", declared)}), PolicyInForce(0, NO_POLICY, "")
    text = toolset.definition("wide", in_force, on_host=False, connected=True).input

    def is_alive():
        return any(type(each) is compiling.Schema and each.digest == text.digest for each in gc.get_objects())

    assert "required" in text.compile().problem({}) and is_alive()
    for number in range(12):
        compile_schema({"const": number})
    assert not is_alive()
    assert "required" in text.compile().problem({})


def test_no_reference_is_fetched(tmp_path):
    (tmp_path / "s.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/s.json"
        for target, keyword in product((url, (tmp_path / "s.json").as_uri()), ("$ref", "$dynamicRef")):
            assert "nothing is fetched" in refused({"properties": {"a": {keyword: target}}})
        assert "nothing is fetched" in refused({"$id": url, "$ref": "other.json"})
        refused({"$schema": url})
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("name", "refer"),
    [
        (lambda n: {}, lambda n: {"$ref": f"#/$defs/d{n}"}),
        (lambda n: {}, lambda n: {"$ref": f"#/%24defs/d{n}"}),
        (lambda n: {"$anchor": f"d{n}"}, lambda n: {"$ref": f"#d{n}"}),
        (lambda n: {"$dynamicAnchor": f"d{n}"}, lambda n: {"$dynamicRef": f"#d{n}"}),
        (lambda n: {"$id": f"d{n}"}, lambda n: {"$ref": f"d{n}"}),
    ],
    ids=["pointer", "escaped", "anchor", "dynamic", "id"],
)
@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "prefixItems"])
def test_references_work_but_may_not_double(name, refer, keyword):
    def doubling(levels):
        defs = {f"d{n}": {**name(n), keyword: [refer(n + 1)] * 2} for n in range(levels)}
        return {"$defs": {**defs, f"d{levels}": {**name(levels), "type": "null"}}, **refer(0)}

    def value(leaf):
        return [[leaf]] if keyword == "prefixItems" else leaf

    assert compile_schema(doubling(2)).problem(value(None)) is None
    assert 'is not of type "null"' in compile_schema(doubling(2)).problem(value(1))
    assert "expands to more than" in refused(doubling(18))
    assert re.search("expands to more|nest more", refused(doubling(60)))


def test_recursion_that_doubles_refuses_a_deep_value_instead_of_hanging():
    schema = compile_schema({"type": "array", "allOf": [{"items": {"$ref": "#"}}] * 2})
    assert schema.problem([[[]]]) is None
    assert TOO_COSTLY in schema.problem(nest(60, 1, lambda value: [value]))


@pytest.mark.parametrize(
    ("leaf", "value"),
    [
        ({"uniqueItems": True}, [[0] * 100_000, [1]]),
        ({"maxLength": 10**7}, "a" * 10**6),
        ({"items": {}}, [0] * 10**5),
    ],
    ids=["uniqueItems", "maxLength", "items"],
)
def test_a_wide_schema_times_a_large_value_is_bounded(leaf, value):
    defs = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(12)}
    assert TOO_COSTLY in compile_schema({"$defs": {**defs, "12": leaf}, "$ref": "#/$defs/0"}).problem(value)


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"$ref": "#"}, "leads back to itself"),
        ({"$ref": "#/$defs/missing"}, "points to nothing"),
        ({"$ref": "#/title", "title": "x"}, "not a schema"),
        ({"properties": {"a": {"type": "strin"}}}, "properties.a.type"),
        ({"required": "a"}, "required"),
        ({"pattern": "("}, "not a valid regular expression"),
        ({"pattern": "(a{1000}){1000}"}, "too large"),
        ({"pattern": "x(?=(?:(?=a*)a)*)"}, "could take too long"),
        ({"description": "x" * 200_000}, "at most 131072 bytes"),
        (nest(100, {}, lambda schema: {"items": schema}), "at most 64 levels"),
        (nest(20, {}, lambda schema: {"allOf": [schema], "unevaluatedProperties": False}), "expands"),
        ({"default": float("nan")}, "schema.default is NaN"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, said):
    assert said in refused(schema)


def test_a_catastrophic_pattern_runs_in_linear_time():
    assert "does not match" in compile_schema({"pattern": "^(a+)+$"}).problem("a" * 100_000 + "!")
    assert "does not match" in compile_schema({"pattern": "^(?!b)(a+)+$"}).problem("a" * 100_000 + "!")


@pytest.mark.parametrize("pattern", ["a{20}{20}{20}", "(?:(?:a{20}){20}){20}"])
def test_repeats_of_repeats_multiply_a_patterns_cost(pattern):
    assert "too long" in compile_schema({"pattern": pattern}).problem("a" * 8000)


def test_a_pattern_that_gives_up_refuses_the_value_even_under_not():
    schema = compile_schema({"not": {"pattern": r"^(a|aa)+\1(?=c)"}})
    assert schema.problem("b") is None
    for text in ("a" * 200, "b" * 300):
        assert "too long or too many" in schema.problem(text)


@pytest.mark.parametrize("draft", [DRAFT_7, DRAFT_2020])
@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!\.)(?!.*\.\.)[a.]*a@a+$",
        r"^(?=.*a)(?=.*\.).{3,}$",
        r"^(?!a)\.|@",
        r"^(?=a|@)(?:a|\.)+",
        r"^(?![(|)])a",
        r"^a(?!.*@)(?=\.|a)",
        r"(?<!a)@",
        r"^(.)\1$",
        r"^a\-?\@{1,30}\.?$",
    ],
)
def test_lookaround_means_what_it_does_in_a_backtracking_engine(draft, pattern):
    schema = compile_schema({"$schema": draft, "pattern": pattern})
    for length in range(6):
        for text in map("".join, product("a.@", repeat=length)):
            assert (schema.problem(text) is None) == bool(re.search(pattern, text)), text


def test_long_text_and_long_lists_pass_ordinary_patterns():
    base64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
    assert compile_schema({"pattern": base64}).problem("A" * 8_000_000) is None
    assert compile_schema({"pattern": r"^(?!\s*$).+"}).problem("word " * 100_000) is None
    assert compile_schema({"pattern": r"^[a-z]{1,10000}$"}).problem("a" * 10_000) is None
    assert (
        compile_schema({"items": {"pattern": r"^(?!\.)[a-z.]+@[a-z.]+$"}}).problem(["a@b.c"] * 2000) is None
    )


class Number(BaseModel):
    op: Literal["number"]
    value: int = Field(le=2**63 - 1)
    at: datetime | None = None


class Sum(BaseModel):
    op: Literal["sum"]
    of: list["Expression"]


class Product(BaseModel):
    op: Literal["product"]
    of: list["Expression"]
    tags: set[str] = set()


Expression = Annotated[Number | Sum | Product, Field(discriminator="op")]


def test_a_recursive_pydantic_union_registers_and_names_the_branch_that_was_meant():
    Sum.model_rebuild()
    schema = compile_schema(
        check_declaration({"name": "sum", "input_schema": Sum.model_json_schema()}).input_schema
    )

    def tree(leaf, levels):
        return nest(levels, {"op": "number", **leaf}, lambda inner: {"op": "sum", "of": [inner]})

    assert schema.problem(tree({"value": 1, "at": "2020-01-01T00:00:00"}, 12)) is None
    assert schema.problem(tree({"value": "1"}, 2)) == 'of[0].of[0].value: "1" is not of type "integer"'


@pytest.mark.parametrize(
    "schema",
    [
        {
            "$schema": DRAFT_7,
            "definitions": {"a/b c": {"type": "null"}},
            "items": {"$ref": "#/definitions/a~1b%20c"},
        },
        {"$schema": DRAFT_7, "definitions": {"a": {"$id": "#a", "type": "null"}}, "items": {"$ref": "#a"}},
        {"items": {"$id": "T0", "type": "array", "items": {"$ref": "T0"}}},
        {
            "items": {"$id": "urn:a", "$defs": {"x": {"type": "null"}}, "$ref": "#/$defs/x"},
            "$defs": {"x": {}},
        },
        {"$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}},
        {"components": {"a": {"type": "null"}}, "items": {"$ref": "#/components/a"}},
        {"items": {"$ref": "#/$defs/no"}, "$defs": {"no": False}},
        {"items": {"const": {"$ref": "elsewhere"}, "properties": {"$ref": {"type": "string"}}}},
    ],
)
def test_rewriting_references_keeps_their_meaning(schema):
    ours, library = compile_schema(schema), jsonschema_rs.validator_for(schema, offline=True)
    for value in ([], [None], [1], [[]], [[1]], [[[]]], [{"$ref": "elsewhere"}]):
        assert (ours.problem(value) is None) == library.is_valid(value), value


@pytest.mark.parametrize(
    "schema", [{}, {"properties": {}}, {"anyOf": [{"type": "object"}, {"type": "object"}]}]
)
def test_an_input_schema_need_not_state_its_type(schema):
    assert check_declaration({"name": "a", "input_schema": schema}).input_schema == schema


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"name": "a b"}, "Tool 'a b': name:"),
        ({"name": None}, "A tool: name:"),
        ({"efect": "pay"}, "efect: unknown field"),
        ({"retry_safe": "false"}, "retry_safe:"),
        ({"input_schema": {"type": "string"}}, "input_schema: arguments are an object"),
        (
            {"input_schema": {"$ref": "#/$defs/a", "$defs": {"a": {"type": "array"}}}},
            "arguments are an object",
        ),
        ({"output_schema": {"minimum": "1"}}, "Tool 'a': output_schema: not a valid JSON Schema: minimum"),
    ],
)
def test_a_bad_declaration_names_the_tool_and_the_field(fields, said):
    with pytest.raises(InvalidTool, match=re.escape(said)):
        check_declaration({"name": "a", **fields})
