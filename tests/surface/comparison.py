"""Snapshots on disk, and how the product differs from one."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Difference:
    part: str
    removed: set[str]
    added: set[str]

    def __bool__(self) -> bool:
        return bool(self.removed or self.added)

    def __str__(self) -> str:
        verdict = "BREAK" if self.removed else "addition"
        # Sorted together, so that a changed line stands beside its successor.
        facts = sorted(self.removed | self.added)
        lines = (f"  {'-' if fact in self.removed else '+'} {fact}" for fact in facts)
        return "\n".join([f"{verdict} in {self.part}:", *lines])


def compare(part: str, before: set[str], now: set[str]) -> Difference:
    return Difference(part, removed=before - now, added=now - before)


def load(folder: Path, part: str) -> set[str]:
    path = folder / f"{part}.txt"
    return set(path.read_text("utf-8").splitlines()) if path.exists() else set()


def save(folder: Path, part: str, facts: set[str]) -> None:
    (folder / f"{part}.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)), "utf-8", newline="\n")
