"""`make bench`: farcall beside its alternatives, and farcall as the job grows. Run nothing else meanwhile."""

import argparse
import random
from pathlib import Path

from benchmarks import report
from benchmarks.trial import Trial, run_trial
from benchmarks.workload import Workload

_SAFE = Workload(peer="farcall", variant="retry-safe")
SUITES = {
    "peers": {
        "farcall, retry-safe": _SAFE,
        "farcall, claimed": Workload(peer="farcall", variant="claimed"),
        "python-socketio": Workload(peer="socketio"),
        "arq job": Workload(peer="arq"),
        "no broker": Workload(peer="floor"),
        "no broker, batched": Workload(peer="floor", variant="batched"),
    },
    "growth": {
        "as above": _SAFE,
        **{
            f"10 times the {name}": _SAFE.model_copy(update={field: 10 * getattr(_SAFE, field)})
            for name, field in {
                "payload": "payload",
                "tools": "tools",
                "rules": "rules",
                "open calls": "in_flight",
                "gateways": "gateways",
            }.items()
        },
    },
    "crowd": {
        f"{count:,} sessions": _SAFE.model_copy(update={"sessions": count, "watch_pauses": True})
        for count in (100, 10_000)
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES, help="may be repeated; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of these")
    parser.add_argument("--seconds", type=float, default=3, help="of load, in each trial")
    parser.add_argument("--chart", type=Path, default=Path("bench.svg"), help="where to draw the peers")
    options = parser.parse_args()

    for suite in options.suite or SUITES:
        trials: dict[str, list[Trial]] = {name: [] for name in SUITES[suite]}
        for round_number in range(options.rounds):
            for name in random.Random(round_number).sample(list(trials), len(trials)):
                workload = SUITES[suite][name].model_copy(update={"seconds": options.seconds})
                trials[name].append(run_trial(workload))
        print(
            {"peers": report.peers, "growth": report.growth, "crowd": report.crowd}[suite](trials), flush=True
        )
        if suite == "peers":
            report.draw(trials, options.chart)


main()
