"""Links, anchors and the names of variables, in the manual and in what points to it."""

import posixpath
import re
from urllib.parse import unquote, urlsplit

from farcall_gateway import GatewaySettings
from farcall_workers import WorkerSettings
from tests.docs.manual import PAGES, read
from tests.harness.processes import ROOT

SOURCES = ("dispatcher", "gateway", "workers", "cli", "clients/python", "chaos", "benchmarks", "examples")
CODE = "\n".join(
    path.read_text()
    for path in (
        *(path for folder in SOURCES for path in (ROOT / folder).rglob("*.py")),
        *(ROOT / name for name in ("Makefile", "compose.yaml", "tests/conftest.py")),
    )
)


def targets(name, page):
    """Where a page's relative links lead: each a path from the root, and an anchor."""
    for link in map(urlsplit, page.links):
        if not link.scheme:
            path = posixpath.join(posixpath.dirname(name), unquote(link.path)) if link.path else name
            yield posixpath.normpath(path), link.fragment


def broken(path, anchor):
    return not (ROOT / path).exists() or bool(
        anchor and anchor not in getattr(PAGES.get(path), "anchors", ())
    )


def test_every_relative_link_leads_somewhere():
    assert [
        (name, each) for name, page in PAGES.items() for each in targets(name, page) if broken(*each)
    ] == []


def test_a_broken_link_is_found():
    page = read("docs/new.md", "# New\n\n[a](calls.md#keys) [b](calls.md#no) ![c](no.png) [d](../README.md)")
    found = [each for each in targets("docs/new.md", page) if broken(*each)]
    assert found == [("docs/calls.md", "no"), ("docs/no.png", "")]


def test_the_readme_lists_every_page():
    listed = {path for path, _ in targets("README.md", PAGES["README.md"])}
    assert [name for name in PAGES if name.startswith("docs/") and name not in listed] == []


def test_every_page_that_the_code_points_to_exists():
    pointers = set(re.findall(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?", CODE))
    assert pointers
    assert [each for each in pointers if broken(*each)] == []


def test_every_variable_in_the_manual_is_read_by_something():
    known = {
        f"FARCALL_{name.upper()}" for kind in (GatewaySettings, WorkerSettings) for name in kind.model_fields
    }
    known |= set(re.findall(r'(?:envvar="|environ\.get\("|\$\{)(FARCALL_\w+)', CODE))
    named = {(name, each) for name in PAGES for each in re.findall(r"FARCALL_\w+", (ROOT / name).read_text())}
    assert [(name, each) for name, each in named if each not in known] == []
