"""Writes the tables of docs/benchmarks.md and the README, and the chart, from one run's results."""

import re
import statistics
from pathlib import Path

import _chart
from harness import ROUNDS, Result, amount, is_headline

ROOT = Path(__file__).resolve().parents[2]
MOST_BEHIND = 5
# The README's wording for each of its rows, by the row's title.
HEADLINES = {
    "to_variable(a), 8 KiB": "`to_variable(array)`, at any size",
    "64 crops, half flipped, to normalised NCHW float32": "64 image crops to a normalised batch",
    "256 dicts of 2 arrays, 2 numbers and a string": "`collate` of 256 dicts",
    "pad 256 token lists, with a mask": "256 token lists, padded, with a mask",
    "table, 100,000 rows of 32 mixed columns": "a 100,000 by 32 Arrow table to float32",
    "a DataLoader of decoded images": "a DataLoader of decoded images, with no model",
    "JPEG into ResNet-18, NCHW": "the same with JPEG decoding and ResNet-18",
    "the nanobind caster keeps an ndarray": "a nanobind function keeps an array",
    "replay of MiniLM: later passes": "the pool, replaying a model's allocations",
}


def text(words: str) -> str:
    return re.sub(r"([\\|*_<>`\[\]])", r"\\\1", words)


def threads(result: Result, entrant: str) -> str:
    return " (threads)" if result.threads.get(entrant, 1) > 1 else ""


def against_best(result: Result) -> str:
    peer = result.best_peer()
    return f"{result.ratio():.2f}x {text(peer)}{threads(result, peer)}"


def misses(result: Result) -> str:
    peers = ["best"] if "best" in result.misses() else result.misses()
    return ", ".join(
        f"{round(result.targets[peer], 2):g}x" + f" {text(peer)}" * (peer != "best")
        for peer in peers
    )


def row(result: Result) -> str:
    turns = f" ({result.turns} turn{'s' * (result.turns > 1)})" * (result.turns < ROUNDS)
    ours = amount(result.ours, result.unit) + threads(result, "onloan")
    return f"| {text(result.title)}{turns} | {ours} | {against_best(result)} | {misses(result)} |"


def area_table(results: list[Result]) -> str:
    """The rows that must beat a peer, those furthest behind, and what all of them come to."""
    comparable = [result for result in results if result.is_comparable]
    behind = sorted((result for result in comparable if result.ratio() < 1), key=Result.ratio)
    shown = [
        result
        for result in results
        if is_headline(result) or result in behind[:MOST_BEHIND] or len(results) <= 2 * MOST_BEHIND
    ]
    lines = ["| Work | onloan | Against the best peer | Misses |", "|---|---|---|---|"]
    lines += map(row, shown)
    if len(shown) < len(results):
        mean = statistics.geometric_mean(map(Result.ratio, comparable))
        counts = f"{len(comparable)} rows: geometric mean {mean:.1f}x the best peer"
        lines += ["", f"Of all {counts}, and {len(behind)} behind it."]
    return "\n".join(lines)


def headline_table(results: list[Result], earlier: str) -> str:
    by_title = {result.title.removesuffix(" (disturbed)"): result for result in results}
    lines = ["| Work | onloan | Against the best peer |", "|---|---|---|"]
    for title, words in HEADLINES.items():
        if not (result := by_title.get(title)):
            lines += [line for line in earlier.splitlines() if line.startswith(f"| {words} |")]
            continue
        ours = amount(result.ours, result.unit) + threads(result, "onloan")
        lines.append(f"| {words} | {ours} | {against_best(result)} |")
    return "\n".join(lines)


def publish(results: list[Result]) -> None:
    """Replaces what stands between `<!-- AREA -->` and `<!-- end -->`, for the areas that ran."""

    def table(match: re.Match[str]) -> str:
        own = [result for result in results if result.area == match[1]]
        if not own and match[1] != "headlines":
            return match[0]
        body = area_table(own) if own else headline_table(results, match[0])
        return f"<!-- {match[1]} -->\n{body}\n<!-- end -->"

    pages = {
        page: re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", table, page.read_text(), flags=re.S)
        for page in (ROOT / "README.md", ROOT / "docs/benchmarks.md")
    }
    for page, content in pages.items():
        page.write_text(content)
    _chart.draw(results, ROOT / "docs/images/benchmarks.png")
