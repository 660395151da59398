"""Trials as Markdown tables and a chart. Each figure is the median over rounds."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.trial import Trial

Trials = dict[str, list[Trial]]
Measure = Callable[[Trial], float]


def _rate(trial: Trial) -> float:
    return trial.loaded.per_second


def _p50(trial: Trial) -> float:
    return trial.single.p50_ms


def _commands_less_upkeep(trial: Trial) -> float:
    return trial.redis_commands_per_call - trial.redis_idle_commands_per_second / _rate(trial)


def _cpu(*processes: str) -> Measure:
    return lambda trial: sum(trial.loaded.cpu_us.get(name, 0) for name in processes)


_ALL_CPU = _cpu("caller", "redis", "server", "clients")
_CPU_COLUMNS = {f"{name} µs": (_cpu(name), ",.0f") for name in ("caller", "redis", "server", "clients")}


def _table(trials: Trials, columns: dict[str, tuple[Measure, str]]) -> str:
    rows = [["", *columns], ["---", *["---:"] * len(columns)]]
    for name, rounds in trials.items():
        rows.append(
            [name, *(format(median(map(measure, rounds)), form) for measure, form in columns.values())]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _ratio(trials: Trials, measure: Measure, name: str, against: str) -> str:
    """Each round's own ratio, since the machine drifts between rounds: the median, and the range."""
    ratios = [measure(one) / measure(other) for one, other in zip(trials[name], trials[against], strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def peers(trials: Trials) -> str:
    columns: dict[str, tuple[Measure, str]] = {
        "alone: p50 ms": (_p50, ".2f"),
        "p99 ms": (lambda trial: trial.single.p99_ms, ".2f"),
        "256 in flight: calls/s": (_rate, ",.0f"),
        "p50 ms": (lambda trial: trial.loaded.p50_ms, ".0f"),
        "p99 ms ": (lambda trial: trial.loaded.p99_ms, ".0f"),
    }
    lines = [_table(trials, columns | _CPU_COLUMNS)]
    for name in (each for each in trials if each.startswith("farcall")):
        lines += [
            f"{name}:",
            f"  calls/s against python-socketio: {_ratio(trials, _rate, name, 'python-socketio')}",
            f"  calls/s against no broker: {_ratio(trials, _rate, name, 'no broker')}",
            f"  p50 against python-socketio: {_ratio(trials, _p50, name, 'python-socketio')}",
            f"  Redis bytes for each finished call: {median(t.redis_bytes_per_call for t in trials[name]):,.0f}",
        ]
    return "\n".join(lines) + "\n"


def growth(trials: Trials) -> str:
    base, *grown = trials
    columns: dict[str, tuple[Measure, str]] = {
        "calls/s": (_rate, ",.0f"),
        "Redis commands a call": (lambda trial: trial.redis_commands_per_call, ".1f"),
        "less upkeep": (_commands_less_upkeep, ".1f"),
        "upkeep, commands/s": (lambda trial: trial.redis_idle_commands_per_second, ",.0f"),
    }
    lines = [_table(trials, columns | _CPU_COLUMNS)]
    lines += [f"CPU for each call at {name}: {_ratio(trials, _ALL_CPU, name, base)}" for name in grown]
    return "\n".join(lines) + "\n"


def crowd(trials: Trials) -> str:
    few, many = trials
    columns: dict[str, tuple[Measure, str]] = {
        "calls/s": (_rate, ",.0f"),
        "longest gateway pause, ms: connecting": (lambda trial: trial.connecting_pause_ms, ".0f"),
        "under load": (lambda trial: trial.loaded_pause_ms, ".0f"),
    }
    idle = median(trial.server_bytes_per_client for trial in trials[many]) / 1024
    worst = max(max(trial.connecting_pause_ms, trial.loaded_pause_ms) for trial in trials[many])
    return (
        f"{_table(trials, columns | _CPU_COLUMNS)}\n"
        f"Longest gateway pause at {many}, in any round: {worst:.0f} ms\n"
        f"calls/s at {many} against {few}: {_ratio(trials, _rate, many, few)}\n"
        f"Gateway memory for each idle client: {idle:.1f} KiB\n"
    )


def draw(trials: Trials, path: Path) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = {
        "Calls a second, 256 in flight (more is better)": (_rate, "{:,.0f}"),
        "Median ms, one at a time (less is better)": (_p50, "{:.2f}"),
    }
    colours = ["#2563eb" if name.startswith("farcall") else "#94a3b8" for name in trials]
    for axes, (title, (measure, form)) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        bars = axes.barh(
            list(trials), [median(map(measure, each)) for each in trials.values()], color=colours
        )
        axes.bar_label(bars, fmt=form, padding=3)
        axes.set(xticks=[], xmargin=0.18, ylim=(len(trials) - 0.5, -0.5))
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
