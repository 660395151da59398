"""The audit trail, as a plain Redis client reads it."""

from tests.surface.readers.product import matches, private, sources


def facts():
    lua = sources("farcall", suffix=".lua")
    written = r"\b(?:emit\w*\((?:\w+, )?|move\(\w+, [\w']+, )'(\w+)'"
    published = set(matches(r'"((?:policy|consent)_[a-z]+ed)"', sources("farcall")))
    for kind in {*matches(written, lua), *published.difference(private("farcall", "REASONS"))}:
        yield f"type {kind}"

    for entry in matches(r"'XADD', events_key\(\), '\*',([^)]*)\)", lua):
        yield from (f"field {name}" for name in matches(r"(?:^|,)\s*'(\w+)',", entry))
