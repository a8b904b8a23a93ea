"""The README's picture: how many times faster than the peer, for each result that has a headline."""

from collections.abc import Iterable
from pathlib import Path

from benchmarks.results import Record
from benchmarks.table import amount

COLOURS = ["#2a6fb0", "#3a9a6e", "#d9822b", "#8a63b8", "#777777"]


def draw(records: Iterable[Record], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    bars = [(record.title, result) for record in records for result in record.results if result.headline]
    if not bars:
        raise SystemExit("none of these results has a headline, so the chart would be empty")
    figure = Figure(figsize=(11.5, 1.1 + 0.36 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for index, title in enumerate(dict.fromkeys(title for title, _ in bars)):
        places, results = zip(*[(place, bar[1]) for place, bar in enumerate(bars) if bar[0] == title], strict=True)
        ratios = [result.theirs / result.ours for result in results]
        labels = [
            f"{ratio:.1f}x  ({amount(result.ours, result.unit)} against {amount(result.theirs, result.unit)})"
            for ratio, result in zip(ratios, results, strict=True)
        ]
        drawn = axes.barh(places, ratios, height=0.66, color=COLOURS[index % len(COLOURS)], label=title)
        axes.bar_label(drawn, labels, padding=4, fontsize=9)
    names = [f"{result.headline}, against {result.peer}".replace("`", "") for _, result in bars]
    axes.set_yticks(range(len(bars)), names)
    axes.set(xlabel="times faster", xlim=(0, 1.75 * max(result.theirs / result.ours for _, result in bars)))
    axes.invert_yaxis()
    axes.axvline(1, color="#444444", linewidth=0.8, linestyle=":")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "featpipe"}):  # The same results give the same bytes.
        figure.savefig(path, dpi=150, metadata={"Date": None} if path.suffix == ".svg" else None)
