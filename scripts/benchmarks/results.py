"""What rows measured: the files that keep it, the manual's tables, and the README's chart."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.rows import GROUPS, all_rows

VERSION = 2
HEADER = "| work | featpipe | compared with | ratio | target |\n| --- | ---: | --- | --- | --- |"


class Result(NamedTuple):
    """Two figures from the same run, of which the smaller is the better; or the problem for which there are none."""

    name: str
    machine: str
    work: str = ""
    ours: float = 0
    peer: str = ""
    theirs: float = 0
    start_up: float = 0  # What was taken off `ours`
    unit: str = "s"
    faster: float | None = None
    at_most: float | None = None
    difference: float | None = None  # The largest between the two outputs
    problem: str = ""


def as_json(results: Iterable[Result]) -> str:
    return "".join(json.dumps({"version": VERSION} | result._asdict()) + "\n" for result in results)


def load(paths: Iterable[Path]) -> list[Result]:
    """In the order of the rows. A later result replaces an earlier one of its row, unless it has no figures."""
    latest: dict[str, Result] = {}
    for path in paths:
        for fields in map(json.loads, path.read_text().splitlines()):
            if fields.pop("version") != VERSION:
                raise SystemExit(f"{path} does not hold benchmark results of version {VERSION}")
            if not fields["problem"] or fields["name"] not in latest:
                latest[fields["name"]] = Result(**fields)
    return [latest[name] for name in all_rows() if name in latest]


def markdown(results: list[Result]) -> str:
    """A table for each group and machine, and then the rows that have no figures."""
    parts = []
    for group, title in GROUPS.items():
        members = [result for result in results if result.name.startswith(group) and not result.problem]
        parts += [f"## {title}"] if members else []
        for machine in dict.fromkeys(result.machine for result in members):
            parts += [f"{machine}.", "\n".join([HEADER, *(line(r) for r in members if r.machine == machine)])]
    return "\n\n".join(parts + [line(result) for result in results if result.problem]) + "\n"


def line(result: Result) -> str:
    if result.problem:
        return f"- `{result.name}` {result.problem}"
    gain = result.theirs / result.ours
    if result.at_most:
        ratio, target, is_met = f"{1 / gain:.2f} x", f"at most {result.at_most:g} x", 1 / gain <= result.at_most
    else:
        ratio = f"{_rounded(gain)} x faster" if gain >= 1 else f"{_rounded(1 / gain)} x **slower**"
        target, is_met = f"{result.faster:g} x" if result.faster else "", gain >= (result.faster or 0)
    ours = _amount(result.ours, result.unit) + (f" + {_amount(result.start_up)}" if result.start_up else "")
    theirs = f"{result.peer}: {_amount(result.theirs, result.unit)}"
    return f"| {result.work} | {ours} | {theirs} | {ratio} | {target}{'' if is_met else ', **missed**'} |"


def draw(results: list[Result], path: Path) -> None:
    """How many times faster than the peer, for each row that has a headline."""
    import matplotlib.figure

    rows, figure = all_rows(), matplotlib.figure.Figure(figsize=(11.5, 6), layout="constrained")
    axes = figure.subplots()
    for group, title in GROUPS.items():
        if shown := [result for result in results if result.name.startswith(group) and rows[result.name].headline]:
            names = [f"{rows[result.name].headline}, against {result.peer.partition(' (')[0]}" for result in shown]
            bars = axes.barh([name.replace("`", "") for name in names], [r.theirs / r.ours for r in shown], label=title)
            labels = [f"{r.theirs / r.ours:.1f}x  ({_amount(r.ours)} against {_amount(r.theirs)})" for r in shown]
            axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set(xlabel="times faster", xlim=(0, 1.7 * axes.get_xlim()[1]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "featpipe"}):  # The same results give the same bytes.
        figure.savefig(path, metadata={"Date": None})


def _amount(value: float, unit: str = "s") -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{_rounded(value)} {unit}"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
