"""The product has the surface of its snapshots, and a change to it is seen for what it is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.surface.readers.product import PYPROJECT, ROOT

PACKAGES = [Path(each) for each in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


def surface(*arguments, root=ROOT):
    """Run the command on the product under `root`."""
    path = os.pathsep.join(str(root / each.parent) for each in PACKAGES)
    return subprocess.run(
        [sys.executable, "-m", "tests.surface", *arguments],
        cwd=root,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


class Copy:
    """A copy of the product, to change."""

    def __init__(self, root):
        self.root = root
        for each in [*PACKAGES, "clients/browser/src", "tests/surface"]:
            shutil.copytree(ROOT / each, root / each)
        for each in ("pyproject.toml", "clients/browser/package.json"):
            shutil.copy(ROOT / each, root / each)

    def replace(self, folder, old, new):
        paths = (path for path in (self.root / folder).rglob("*") if path.suffix in (".py", ".ts", ".lua"))
        found = [path for path in paths if old in path.read_text("utf-8")]
        assert found, f"{folder} no longer has {old!r}"
        for path in found:
            path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")

    def snapshots(self):
        return {path.name: path.read_text("utf-8") for path in self.root.glob("tests/surface/snapshots/*")}


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_the_surface_is_that_of_the_snapshots():
    done = surface("--check")
    assert done.returncode == 0, f"\n{done.stdout}{done.stderr}"


def test_breaks_are_told_and_not_recorded(copy):
    breaks = [
        ("dispatcher", "def late_result(self, call_id: str", "def late_result(self, call_id: str, by: str"),
        ("dispatcher", 'caller: str = "agent"', 'caller: str = "app"'),
        ("dispatcher", "class InvalidTool(FarcallError, ValueError)", "class InvalidTool(FarcallError)"),
        ("dispatcher", "lease: Seconds = 20", "lease: Seconds = 25"),
        ("dispatcher", 'type: Literal["focus"]', 'type: Literal["focus"]\n    window: str'),
        ("dispatcher", "cancel_unanswered", "cancel_ignored"),
        ("dispatcher", "'call_resent'", "'call_repeated'"),
        ("gateway", '"/healthz"', '"/health"'),
        ("gateway", '"farcall_denials"', '"farcall_denied"'),
        ("gateway", '"farcall/key"', '"farcall/id"'),
        ("dispatcher", "has(key: string)", "contains(key: string)"),
        ("cli", '"--strict"', '"--pedantic"'),
        ("clients/browser", "retrySafe?: boolean", "retrySafe: boolean"),
    ]
    for each in breaks:
        copy.replace(*each)
    before = copy.snapshots()

    done = surface(root=copy.root)

    assert done.returncode == 1, done.stderr
    for fact in (
        "farcall.Dispatcher.late_result() requires #1 call_id",
        "farcall.Dispatcher(caller): str = 'agent'",
        "farcall.InvalidTool is a ValueError",
        "Settings.lease: number",
        "client<focus> requires type",
        "outcome unknown: reason cancel_unanswered",
        "type call_resent",
        "GET /healthz",
        "metric farcall_denials: counter",
        "MCP _meta farcall/key",
        "script atp.cache.has(",
        "farcall doctor --strict",
        "Tool requires execute, name",
    ):
        assert f"  - {fact}" in done.stdout
    assert copy.snapshots() == before


def test_additions_are_no_breaks_and_are_recorded(copy):
    copy.replace(
        "dispatcher", "def late_result(self, call_id: str", "def late_result(self, call_id: str, by=''"
    )
    copy.replace("dispatcher", 'type: Literal["focus"]', 'type: Literal["focus"]\n    window: str = ""')
    copy.replace("dispatcher", 'Effect = Literal["read"', 'Effect = Literal["print", "read"')
    copy.replace("clients/browser", "retrySafe?: boolean;", "retrySafe?: boolean;\n  title?: string;")
    parts = ("python", "frames", "npm")

    checked = surface("--check", *parts, root=copy.root)
    assert checked.returncode == 1
    assert [line for line in checked.stdout.splitlines() if line.endswith(":")] == [
        f"addition in {part}:" for part in parts
    ]

    assert surface(*parts, root=copy.root).returncode == 0
    assert "Tool.title?: string\n" in copy.snapshots()["npm.txt"]


def test_words_and_private_moves_change_nothing(copy):
    copy.replace("dispatcher", '"""The user', '"""Lo, the user')
    copy.replace("clients/browser", "/** The ", "/** Lo; the { ")
    package = copy.root / "dispatcher/farcall"
    (package / "_lifecycle.py").rename(package / "_life.py")
    for folder in ("dispatcher", "gateway", "cli", "workers"):
        for path in (copy.root / folder).rglob("*.py"):
            path.write_text(path.read_text("utf-8").replace("farcall._lifecycle", "farcall._life"), "utf-8")

    done = surface("--check", root=copy.root)

    assert done.returncode == 0, done.stdout + done.stderr
