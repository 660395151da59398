"""Finding tools, and their declarations."""

import os
import subprocess
import sys

import pytest

import farcall
from farcall.executions.discovery import match_of
from tests.harness.processes import ROOT
from tests.harness.roots import trusting
from tests.workers.rig import echo

DESCRIBED = {
    "files.remove": "Delete a file for good.",
    "files.readText": "Read a file from the disk.",
    "mail.send": "Send a message to an address.",
    "get_forecast": "The weather in a city.",
    "billing.refund": "Return a payment to a customer.",
    "hidden.remove": "Delete everything.",
}
AWKWARD = {
    "type": "object",
    "required": ["kind", "tree"],
    "properties": {
        "kind": {"enum": ["a", 'b"'], "description": "Ends a comment */ early\nand has lines."},
        "odd name": {"type": ["integer", "null"]},
        "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"const": 1}]},
        "tree": {"$ref": "#/$defs/tree"},
    },
    "$defs": {"tree": {"properties": {"under": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}},
}


@pytest.fixture
async def scripts(stack):
    await stack.apply_policy("rules: [{tool: '*', decision: allow}, {tool: 'hidden.*', decision: deny}]")
    await stack.client(
        tools={name: {"handler": echo, "description": text} for name, text in DESCRIBED.items()}
    )
    return (await stack.dispatcher()).scripts


async def found(scripts, query, **options):
    return [each.path for each in await scripts.search("s1", query, **options)]


async def test_keywords_and_the_tree_find_only_what_policy_could_allow(scripts):
    assert await found(scripts, "deleting files") == ["files.remove", "files.readText"]
    assert await found(scripts, "text") == ["files.readText"]
    assert await found(scripts, "umbrella") == []
    assert len(await found(scripts, "")) == 5
    assert await scripts.explore("s1") == dict.fromkeys(["billing", "client", "files", "mail"])
    assert list(await scripts.explore("s1", "/files")) == ["readText", "remove"]
    assert (await scripts.explore("s1", "/client/get_forecast")).tool.name == "get_forecast"
    assert await scripts.explore("s1", "/hidden/remove") is None
    assert "hidden" not in await scripts.declarations("s1")
    with pytest.raises(farcall.InvalidRequest, match="at most 1000"):
        await scripts.search("s1", "x" * 1001)


async def test_meaning_finds_a_tool_that_shares_no_word_with_the_query(scripts, atp, monkeypatch):
    pytest.importorskip("fastembed")
    for name, value in trusting(os.environ).items():  # The model is downloaded at its first use.
        monkeypatch.setenv(name, value)
    for query, path in {
        "will I need an umbrella tomorrow": "client.get_forecast",
        "give the buyer their money back": "billing.refund",
        "erase that document": "files.remove",
        "email my boss": "mail.send",
    }.items():
        assert await found(scripts, query) == []
        assert await found(scripts, query, by_meaning=True, limit=1) == [path]
    http, asked = await atp(), {"query": "is it raining", "useEmbeddings": True}
    assert (await http.post("/search", json=asked)).json()["results"][0]["functionName"] == "get_forecast"

    monkeypatch.setitem(sys.modules, "fastembed", None)
    refused = await http.post("/search", json=asked)
    assert refused.status_code == 501 and "pip install '.[embeddings]'" in refused.json()["error"]


async def test_the_typescript_compiler_holds_a_script_to_the_declarations(scripts, stack, program, tmp_path):
    compiler = ROOT / "clients/browser/node_modules/.bin/tsc"
    if not (program("node") and compiler.exists()):
        pytest.skip("run `npm ci` in clients/browser")
    typed = {
        "handler": echo,
        "input_schema": AWKWARD,
        "output_schema": {"type": "array", "items": {"type": "number"}},
    }
    await stack.client(tools={"shapes": typed, "odd-name.new": echo, "files.remove.all": echo})
    (tmp_path / "script.ts").write_text(
        await scripts.declarations("s1")
        + """
        async function script() {
          const tree = { under: [] };
          const sizes: number[] = await api.client.shapes({ kind: "a", "odd name": null, pair: ["x", 1], tree });
          await Promise.all([api["odd-name"].new(), api.files.remove(), api.files.remove.all()]);
          const said: string = await llm.call({ prompt: "hi" });
          // @ts-expect-error
          await api.client.shapes({ kind: "c", tree: {} });
          // @ts-expect-error
          await api.client.shapes();
        }
        """
    )
    options = ["--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--lib", "es2022"]
    checked = subprocess.run([compiler, *options, "script.ts"], cwd=tmp_path, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.parametrize("reference", ["#/$defs/a%20b", "#/$defs/c~1d/anyOf/0"])
def test_a_declaration_follows_any_pointer(reference):
    definitions = {"a b": {"type": "string"}, "c/d": {"anyOf": [{"type": "string"}]}}
    schema = {"type": "object", "properties": {"to": {"$ref": reference}}, "$defs": definitions}
    assert "to?: string" in match_of(farcall.Tool(name="send", description="", input_schema=schema)).signature


def test_definitions_that_all_refer_to_one_another_give_a_declaration_of_bounded_size():
    names = [f"d{n}" for n in range(12)]
    each = {"properties": {name: {"$ref": f"#/$defs/{name}"} for name in names}}
    schema = {"type": "object", **each, "$defs": dict.fromkeys(names, each)}
    assert len(match_of(farcall.Tool(name="graph", description="", input_schema=schema)).signature) < 50_000
