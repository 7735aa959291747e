"""The table of results, in Markdown."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from statistics import median


@dataclass(frozen=True)
class Target:
    """For our figure divided by that of a Kafka."""

    sign: str
    ratio: float


class Measure(Enum):
    WRITE = "Write rate, MB/s"
    SATURATED_P99 = "p99 at that rate, ms"
    PACED_P99 = "p99 at the fixed rate, ms"
    READ = "Read rate, MB/s"
    CPU = "Broker's CPU time in a round, s"
    MEMORY = "Resident memory, MB"
    START = "Start-up, ms"


SYNCING_TARGETS = {
    Measure.WRITE: Target("≥", 1.5),
    Measure.SATURATED_P99: Target("<", 1),
    Measure.PACED_P99: Target("<", 1),
    Measure.READ: Target("≥", 1),
    Measure.MEMORY: Target("≤", 0.2),
    Measure.START: Target("≤", 0.05),
}
DEFAULT_TARGETS = {
    Measure.WRITE: Target("≥", 1),
    Measure.READ: Target("≥", 1),
    Measure.CPU: Target("≤", 0.5),
}
SIGNS: dict[str, Callable[[float, float], bool]] = {
    "≥": operator.ge,
    "≤": operator.le,
    "<": operator.lt,
}

Samples = dict[Measure, list[float]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    return f"{number(median(values))} ({number(min(values))}–{number(max(values))})"


def ratio(ours: float, theirs: float) -> str:
    # Kafka's tool gives whole milliseconds, so a latency can be 0.
    return f"{number(ours / theirs)}×" if theirs else "n/a"


def verdict(target: Target | None, ours: float, theirs: float) -> str:
    if not target:
        return ""
    met = SIGNS[target.sign](ours, target.ratio * theirs)
    return f"{target.sign} {target.ratio:g}×: {'met' if met else '**missed**'}"


def table(results: dict[str, Samples]) -> str:
    """Takes ours, the Kafka that does not sync, and perhaps the one that does."""
    header = ["", *results]
    for name in list(results)[1:]:
        header += [f"Against {name}", "Target"]
    rows = [header, ["---"] * len(header)]
    for measure in Measure:
        samples = [it[measure] for it in results.values()]
        ours, *others = map(median, samples)
        row = [measure.value, *map(spread, samples)]
        for theirs, targets in zip(others, [DEFAULT_TARGETS, SYNCING_TARGETS]):
            row += [ratio(ours, theirs), verdict(targets.get(measure), ours, theirs)]
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
