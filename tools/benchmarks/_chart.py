"""Draws each row that must beat a peer, as its ratio to the best one."""

from pathlib import Path

from harness import Result, is_headline
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter


def draw(results: list[Result], path: Path) -> None:
    bars = [
        (f"{result.title} / {result.best_peer()}", result.ratio(), bool(result.misses()))
        for result in results
        if is_headline(result) and result.is_comparable
    ]
    figure = Figure(figsize=(10, 1 + 0.21 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (_, ratio, misses) in enumerate(bars):
        axes.barh(row, ratio - 1, left=1, color="#d1603d" if misses else "#2a6f97")
        axes.text(max(ratio, 1) * 1.04, row, f"{ratio:.1f}x", va="center", fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5x", "1x", "2x", "5x", "10x", "20x"])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(bars)), [bar[0] for bar in bars], fontsize=8, parse_math=False)
    axes.set_ylim(len(bars), -1)
    axes.margins(x=0.08)
    axes.set_xlabel("times better than the best peer; red misses a target")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=110)
