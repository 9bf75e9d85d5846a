"""Writes the tables of docs/benchmarks.md and the README, and the chart, from one run's results."""

import re
from pathlib import Path

import _chart
import _programs
from _published import HEADLINES, TABLES
from harness import Result, amount

ROOT = Path(__file__).resolve().parents[2]


def text(words: str) -> str:
    return re.sub(r"([\\|*_<>`\[\]])", r"\\\1", words)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def against_best(result: Result) -> str:
    return f"{result.ratio():.2f}x {text(result.best_peer())}"


def plain_table(rows: dict[str, str], results: dict[str, Result]) -> str:
    def cells(words: str, result: Result) -> list[str]:
        threads = " (two threads)" * (result.threads.get("onloan", 1) > 1)
        words += " (disturbed)" * result.is_disturbed
        return [words, amount(result.ours, result.unit) + threads, against_best(result)]

    header = ["Work", "onloan", "Against the best peer"]
    return table(header, [cells(words, results[title]) for title, words in rows.items()])


def programs_table(results: dict[str, Result]) -> str:
    def cells(result: Result) -> list[str]:
        ratios = f"{result.ratio('torch'):.2f}x", against_best(result)
        return [result.title, amount(result.ours, "s"), *ratios, *result.details.values()]

    programs = [results[title] for title in _programs.PROGRAMS]
    header = ["Program", "Step", "Against torch", "Against the best peer", *programs[0].details]
    means = (result for title, result in results.items() if title.startswith("whole programs"))
    last = ["geometric mean", "", *(f"{result.ratio():.2f}x" for result in means), ""]
    return table(header, [*map(cells, programs), last])


def publish(run: list[Result]) -> None:
    """Replaces what stands between `<!-- TABLE -->` and `<!-- end -->`."""
    results = {result.title: result for result in run}
    wanted = {title for rows in (HEADLINES, *TABLES.values()) for title in rows}
    if missing := sorted((wanted | set(_programs.PROGRAMS)) - set(results)):
        raise SystemExit(f"The figures must come from one run with --published. It lacks {missing}")
    tables = {name: plain_table(rows, results) for name, rows in TABLES.items()}
    tables |= {"headlines": plain_table(HEADLINES, results), "programs": programs_table(results)}
    gain = results["whole programs against torch"].ratio()
    tables["gain"] = f"The ten programs run {gain:.2f}x as fast on the pool as on torch alone."

    def replace(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{tables[match[1]]}\n<!-- end -->"

    for page in ROOT / "README.md", ROOT / "docs/benchmarks.md":
        content = page.read_text()
        page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", replace, content, flags=re.S))
    bars = {words.replace("`", ""): results[title] for title, words in HEADLINES.items()}
    _chart.draw(bars, ROOT / "docs/images/benchmarks.png")
