"""A chart of keelfs's speed-up over each peer that has a target."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.targets import ratio

COLOURS = {True: "#2b7bba", False: "#e07b27"}
MARK = {"marker": "|", "markersize": 11, "markeredgewidth": 1.6, "color": "black", "ls": ""}
INCHES_A_BAR = 0.19


def draw(results: dict[str, Any], path: Path) -> None:
    """Write the chart, in the format that the suffix names."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    position, labels, extremes = 0.0, {}, [1.0]
    for row in results["rows"]:
        verdicts = [each for each in row["verdicts"] if each["factor"]]
        if not verdicts:
            continue
        labels[position + (len(verdicts) - 1) / 2] = textwrap.fill(row["title"], 64)
        for verdict in verdicts:
            found = ratio(row["runs"], verdict["contender"], row["metric"])
            axes.barh(position, found - 1, left=1, height=0.8, color=COLOURS[verdict["met"]])
            axes.plot(verdict["factor"], position, **MARK)
            text = f"{found:.{2 if found < 10 else 0}f}x {verdict['contender']}"
            corner = (max(found, verdict["factor"], 1), position)
            axes.annotate(text, corner, (5, 0), textcoords="offset points", va="center", size=8)
            extremes += [found, verdict["factor"]]
            position += 1
        axes.axhline(position - 0.25, color="0.9", linewidth=0.6, zorder=0)
        position += 0.5

    axes.set_xscale("log")
    low, high = min(extremes) / 1.3, max(extremes) * 8
    ticks = [
        tick for tick in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 100, 1000) if low < tick < high
    ]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set(xlim=(low, high), ylim=(position - 0.5, -1))
    axes.set_yticks(list(labels), labels.values(), size=8.5)
    axes.minorticks_off()
    axes.tick_params(left=False, top=True, labeltop=True)
    axes.spines[["left", "right"]].set_visible(False)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set_xlabel("The peer's time over keelfs's: further right is faster")
    figure.suptitle(f"keelfs beside its peers\n{results['server']}", size=11)
    keys = [Patch(color=COLOURS[True]), Patch(color=COLOURS[False]), Line2D([], [], **MARK)]
    figure.legend(keys, ["met", "missed", "target"], loc="outside lower right", ncols=3)
    figure.set_size_inches(10, 1.8 + INCHES_A_BAR * position)
    # No date and fixed ids, so that the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "keelfs"}):
        figure.savefig(path, metadata={"Date": None})
