"""The Markdown pages and their code blocks.

A block is named for its page and the anchor of its section: `docs/calls.md#calls`. A section's second block is
`docs/calls.md#calls:2`.
"""

import ast
import inspect
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest
from markdown_it import MarkdownIt

from tests.harness.processes import ROOT

PATTERNS = ("*.md", "docs/**/*.md", "clients/*/README.md", "examples/*/README.md")


@dataclass
class Block:
    name: str
    language: str
    text: str

    def pointed_at(self, **urls):
        """The same block, with a test's own `gateway` or `redis` in place of the addresses that it names."""
        addresses = {
            "gateway": r"http://127\.0\.0\.1:8000|https://gateway\.example\.com",
            "redis": r"redis://127\.0\.0\.1:6379",
        }
        text = self.text
        for kind, url in urls.items():
            text, count = re.subn(addresses[kind], url, text)
            assert count, f"{self.name} no longer names the address of its {kind}"
        return Block(self.name, self.language, text)

    def compiled(self):
        return compile(self.text, self.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)

    async def run(self, **given):
        """Run Python here, with the names that the page takes as given. Returns all its names."""
        assert self.language == "python"
        if inspect.iscoroutine(running := eval(self.compiled(), given)):
            await running
        return given


@dataclass
class Page:
    anchors: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    spans: list[str] = field(default_factory=list)
    """Its inline code."""
    blocks: list[Block] = field(default_factory=list)


def read(name, text):
    page, headings, counts = Page(), Counter(), Counter()
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                page.links.append(child.attrs.get("href") or child.attrs["src"])
            elif child.type == "code_inline":
                page.spans.append(child.content)
        if before and before.type == "heading_open":  # as GitHub makes an anchor
            words = "".join(child.content for child in token.children)
            anchor = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            page.anchors.append(f"{anchor}-{headings[anchor]}" if headings[anchor] else anchor)
            headings[anchor] += 1
        elif token.type in ("fence", "code_block"):
            counts[section := f"{name}#{page.anchors[-1]}"] += 1
            number = f":{counts[section]}" if counts[section] > 1 else ""
            page.blocks.append(Block(section + number, token.info, token.content))
    return page


PAGES = {
    (name := path.relative_to(ROOT).as_posix()): read(name, path.read_text())
    for pattern in PATTERNS
    for path in sorted(ROOT.glob(pattern))
}
BLOCKS = {block.name: block for page in PAGES.values() for block in page.blocks}
CLAIMED = set()


def runs(**names):
    """Claim blocks for a test, which gets each as the argument of that keyword."""
    CLAIMED.update(names.values())
    if gone := [name for name in names.values() if name not in BLOCKS]:
        reason = f"There is no block {gone}"
        return pytest.mark.parametrize(list(names), [[_Gone(reason)] * len(names)], ids=["gone"])
    return pytest.mark.parametrize(list(names), [[BLOCKS[name] for name in names.values()]], ids=["manual"])


class _Gone:
    """Fails the one test, where an error in collection would stop them all."""

    def __init__(self, reason):
        self.reason = reason

    text = language = run = pointed_at = property(lambda self: pytest.fail(self.reason))
