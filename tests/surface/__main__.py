"""Compare the product with its snapshots, and update them."""

import argparse
import sys
from pathlib import Path

from tests.surface.comparison import compare, load, save
from tests.surface.readers import READERS, read

SNAPSHOTS = Path(__file__).with_name("snapshots")


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.surface", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Default: {', '.join(READERS)}.")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="Write nothing, and fail on any difference.")
    mode.add_argument("--allow-breaks", action="store_true", help="Also record removed and changed lines.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(READERS):
        parser.error(f"there is no part {min(unknown)!r}")

    now = read(options.parts or READERS)
    differences = [compare(part, load(SNAPSHOTS, part), facts) for part, facts in now.items()]
    for difference in filter(None, differences):
        print(difference)
    if any(each.removed for each in differences) and not options.allow_breaks:
        print("Programs may rest on each `-` line. Keep it, or if none can break, pass --allow-breaks.")
        return 1
    if options.check and any(differences):
        print("Each `+` line must be supported for ever. If that is meant, run `python -m tests.surface`.")
        return 1
    if not options.check:
        for part, facts in now.items():
            save(SNAPSHOTS, part, facts)
    return 0


sys.exit(main())
