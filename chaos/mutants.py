"""Broken builds, to show that the checker can fail. Each is a patched copy of the package."""

import re
import shutil
from pathlib import Path

import farcall

MUTANTS = {
    # A running call can be claimed again.
    "no-claim-check": (r"if call\.state == 'running' then\n.*?call\.state ~= 'queued' then [^\n]*\n", ""),
    # It still writes `grant_spent` to the audit trail, so the trail alone looks right.
    "unspent-grants": (r"  grant\.state = 'spent'\n", ""),
}


def build(name: str, directory: Path) -> Path:
    """Returns what to put first on PYTHONPATH."""
    shutil.copytree(Path(farcall.__file__).parent, directory / "mutant/farcall")
    script = directory / "mutant/farcall/lua/claim.lua"
    patched, count = re.subn(*MUTANTS[name], script.read_text(), flags=re.DOTALL)
    if count != 1:
        raise RuntimeError(f"claim.lua has changed, and the patch for {name} no longer fits.")
    script.write_text(patched)
    return directory / "mutant"
