"""Results as Markdown: `python -m benchmarks.report results.json ... [--chart ratios.svg]`."""

import argparse
import json
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.data import KiB, MiB
from benchmarks.targets import CEILING, FACES, KEELFS, TENTH, ratio, typical

Results = dict[str, Any]


def markdown(results: Results, *, details: bool = True) -> str:
    """The conditions, a line for each row, and, as details, one for each contender."""
    sections = [conditions(results), summary(results), _tally(results)]
    if details:
        sections.insert(1, measurements(results))
    return "\n\n".join(sections)


def conditions(results: Results) -> str:
    """What the results were measured on."""
    settings = ", ".join(f"{name}={value}" for name, value in results["settings"].items())
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    memory = "was" if results["warm_memory"] else "was not"
    return (
        f"- Server: {results['server']}; local data on {results['storage']}.\n"
        f"- Size: {results['size']}. Rounds: {results['rounds']}, of which figures are medians."
        f" keelfs settings: {settings or 'the defaults'}.\n"
        f"- Machine: {results['hardware']}; {results['date']}."
        f" Memory {memory} touched and freed before each run.\n"
        f"- Versions: {versions}."
    )


def summary(results: Results) -> str:
    """Each row's speed-ups, with the targets that it missed."""
    lines = []
    for row in results["rows"]:
        runs, metric = row["runs"], row["metric"]
        peers = [name for name in runs if name not in (KEELFS, TENTH, CEILING, *FACES)]
        ratios = {name: ratio(runs, name, metric) for name in peers}
        calls = typical(runs, KEELFS, "calls")
        lines.append(
            [
                row["title"],
                f"{calls:,.0f}" if calls else _seconds(typical(runs, KEELFS, metric)),
                _seconds(typical(runs, CEILING, metric)),
                ", ".join(f"{_times(found)} {name}" for name, found in ratios.items() if found),
                _outcome(row),
            ]
        )
    return _table(["Work", "keelfs", "Ceiling", "Speed-up over each peer", "Targets"], lines)


def measurements(results: Results) -> str:
    """Everything measured of each contender."""
    lines = []
    for row in results["rows"]:
        runs = row["runs"]
        for name in runs:
            walls = [run["wall"] for run in runs[name]]
            verdicts = [each for each in row["verdicts"] if each["contender"] == name]
            lines.append(
                [
                    row["name"],
                    name,
                    _seconds(typical(runs, name, "wall")),
                    f"{max(walls) / min(walls):.2f}",
                    _seconds(typical(runs, name, "cpu")),
                    _bytes(typical(runs, name, "memory")),
                    f"{typical(runs, name, 'faults'):,.0f}",
                    _traffic(row, name),
                    f"{speed:.0%}" if (speed := typical(runs, name, "python speed")) else "",
                    "" if name in (KEELFS, TENTH) else _times(ratio(runs, name, row["metric"])),
                    "; ".join(map(_verdict, verdicts)),
                ]
            )
    costs = ["Wall", "Max/min", "CPU", "Peak memory", "Page faults", "Requests; fetched/used"]
    return _table(
        ["Row", "Contender", *costs, "Busy thread's speed", "Over keelfs", "Target"], lines
    )


def growth(smaller: Results, larger: Results) -> str:
    """How keelfs's time and memory grow from one size to another."""
    before = {row["name"]: row for row in smaller["rows"] if KEELFS in row["runs"]}
    lines = []
    for row in larger["rows"]:
        if row["name"] in before and KEELFS in row["runs"]:
            pair = before[row["name"]], row
            walls = [typical(each["runs"], KEELFS, "wall") for each in pair]
            peaks = [_bytes(typical(each["runs"], KEELFS, "memory")) for each in pair]
            data = _times(row["scale"] / pair[0]["scale"])
            lines.append([row["name"], data, _times(walls[1] / walls[0]), " to ".join(peaks)])
    return _table([f"From {smaller['size']} to {larger['size']}", "Data", "Time", "Memory"], lines)


def _outcome(row: Results) -> str:
    notes = [f"**{name} failed**: {error}" for name, error in row["errors"].items()]
    for each in row["verdicts"]:
        if each["met"] is False:
            notes.append(f"**missed**: {each['contender']} {each['target']} ({each['measured']})")
    states = [each["met"] for each in row["verdicts"]]
    if None in states:
        notes.append(f"{states.count(True)} met, {states.count(None)} not run")
    return "; ".join(notes) or "met"


def _tally(results: Results) -> str:
    states = [each["met"] for row in results["rows"] for each in row["verdicts"]]
    met, missed, absent = map(states.count, (True, False, None))
    return f"Targets: {met} met, {missed} missed, {absent} not run."


def _verdict(verdict: Results) -> str:
    state = {True: "met", False: "**missed**", None: "not run"}[verdict["met"]]
    return " ".join(filter(None, [verdict["target"] + ":", verdict["measured"], state]))


def _traffic(row: Results, name: str) -> str:
    requests = typical(row["runs"], name, "requests")
    if not requests:
        return ""
    used = f"/{_bytes(row['bytes_used'])}" if row["bytes_used"] and name != TENTH else ""
    return f"{requests:,.0f}; {_bytes(typical(row['runs'], name, 'fetched'))}{used}"


def _seconds(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def _bytes(count: float) -> str:
    return f"{count / MiB:,.1f} MiB" if count >= MiB else f"{count / KiB:,.0f} KiB"


def _times(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f}x" if value < 10 else f"{value:.0f}x"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    table = [header, ["---"] * len(header), *lines]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in table)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="from --json; smallest size first")
    parser.add_argument("--details", action="store_true", help="add a line for each contender")
    parser.add_argument("--chart", type=Path, help="draw the first file's ratios (.svg or .png)")
    arguments = parser.parse_args()
    every = [json.loads(path.read_text()) for path in arguments.files]
    sections = [markdown(results, details=arguments.details) for results in every]
    for smaller, larger in pairwise(every):
        if smaller["link"] == larger["link"] and smaller["size"] != larger["size"]:
            sections.append(growth(smaller, larger))
    print("\n\n".join(sections))
    if arguments.chart:
        from benchmarks.chart import draw

        draw(every[0], arguments.chart)


if __name__ == "__main__":
    main()
