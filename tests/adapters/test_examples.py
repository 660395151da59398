import importlib
import runpy
import sys

import pytest

from tests.harness.processes import ROOT

EXTRAS = {
    "pydantic_ai": "pydantic_ai",
    "langchain": "langchain",
    "openai_agents": "agents",
    "openai": "openai",
    "anthropic": "anthropic",
}


@pytest.mark.parametrize("name", EXTRAS)
async def test_the_example_answers_from_the_device(name, model, monkeypatch, capsys):
    pytest.importorskip(EXTRAS[name])
    folder = ROOT / "examples" / "adapters"
    monkeypatch.syspath_prepend(folder)
    model.steps = [[("c1", "get_location", {})]]
    await runpy.run_path(folder / f"with_{name}.py")["main"]()
    output = capsys.readouterr().out
    assert output.count("get_location runs") == 1 and "Lisbon" in output


async def test_the_parking_example_pays_once_it_is_approved(model, monkeypatch, capsys):
    pytest.importorskip("langchain")
    folder = ROOT / "examples" / "adapters"
    monkeypatch.syspath_prepend(folder)
    model.steps = [[("c1", "pay", {"amount": 5})]]
    await runpy.run_path(folder / "parked_langchain.py")["main"]()
    parked, ran, answer = capsys.readouterr().out.splitlines()
    assert "parked" in parked and "pay runs" in ran and "paid" in answer


async def test_the_pydantic_ai_example_goes_on_without_a_refused_tool(model, monkeypatch, capsys):
    pytest.importorskip("pydantic_ai")
    folder = ROOT / "examples" / "adapters"
    monkeypatch.syspath_prepend(folder)
    model.refused_tool = "get_location"
    await runpy.run_path(folder / "with_pydantic_ai.py")["main"]()
    assert "Saw []" in capsys.readouterr().out


@pytest.mark.parametrize("name", EXTRAS)
def test_a_missing_extra_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, EXTRAS[name], None)
    monkeypatch.delitem(sys.modules, f"farcall.adapters.{name}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install .\.\[{name.replace('_', '-')}\]"):
        importlib.import_module(f"farcall.adapters.{name}")
