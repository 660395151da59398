"""Each extra brings all that its feature needs. The other tests cannot tell, since they have every extra."""

import json
import sys
from pathlib import Path

import pytest

from farcall import Dispatcher, ExtraMissing, Settings
from farcall.base.extras import require
from tests.install.environments import EXTRAS, Environment

FEATURES = Path(__file__).with_name("features.py")


@pytest.fixture(scope="session")
def bare(wheel, tmp_path_factory):
    """An environment with no extra."""
    environment = Environment(tmp_path_factory.mktemp("bare"))
    environment.install_linked(wheel)
    return environment


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_alone_is_enough_for_its_feature(extra, bare, tmp_path):
    environment = Environment(tmp_path)
    environment.link(bare, extra)
    assert json.loads(environment.run("python", "-I", FEATURES, extra)) == {extra: "works"}


def test_without_its_extra_a_feature_names_it(bare):
    # In the library, scripts first ask for the `workers` extra, which theirs includes.
    told = json.loads(bare.run("python", "-I", FEATURES, *set(EXTRAS) - {"scripts"}))
    assert "pip install '.[workers]'" in bare.run("farcall", "worker", "--model", "test", code=2)
    told["scripts"] = bare.run("farcall", "worker", "--scripts", code=2)
    assert {extra: told[extra] for extra in EXTRAS if f"pip install '.[{extra}]'" not in told[extra]} == {}


def test_tracing_without_opentelemetry_names_the_setting_and_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)  # FastAPI brings its API, but may stop.
    with pytest.raises(ExtraMissing, match=r"FARCALL_TRACING is set.*pip install .\.\[otel\]"):
        Dispatcher(settings=Settings(tracing=True))


def test_a_missing_extra_names_its_module_as_a_failed_import_does():
    with pytest.raises(ModuleNotFoundError) as raised:
        require("openai", "no_such_module")
    assert raised.value.name == "no_such_module"
