"""`python -m tests.format` makes the fixtures of the current format, and remakes them until it is released."""

import asyncio
import json
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from farcall.store.keys import FORMAT
from tests.format import extras_story, snapshot, story
from tests.format.later_story import LaterStory

RELEASED = 2
"""The newest format that a release has stored."""


async def main():
    if FORMAT <= RELEASED:
        raise SystemExit(f"Format {FORMAT} is released, and a released fixture never changes.")
    with TemporaryDirectory() as directory:
        first, extras = Path(directory, "first"), Path(directory, "extras")
        await story.write(first)
        await extras_story.write(extras, LaterStory)
        if missing := snapshot.missing_kinds(json.loads(extras.read_text())):
            raise SystemExit(
                f"The story left no key of these kinds: {', '.join(missing)}. Add them to later_story.py. "
                "If it has them, they have expired on a busy machine: run this again."
            )
        for made, name in ((first, FORMAT), (extras, f"{FORMAT}-extras")):
            snapshot.path(name).write_text(made.read_text())
            print(f"Wrote {snapshot.path(name).name}.")


logging.disable(logging.WARNING)  # The stories have faults on purpose.
asyncio.run(main())
