"""The results as SVG plots."""

# Debian's matplotlib has no type stubs, and the linters' environment lacks it.
# mypy: disable-error-code="import-not-found, import-untyped"

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

from .results import Results
from .variants import POLICIES
from .workloads import OTHERS, PAPER

COLOURS = {
    "native": "#999999",
    "runsc": "#555555",
    "adaptive": "#d55e00",
    "static": "#0072b2",
    "eager": "#009e73",
    "demand": "#56b4e9",
    "retain": "#cc79a7",
    "batched": "#e69f00",
}
OTHER_COLOUR = "#8c8cb4"
HEADLINE = {"gcbench": "GCBench on Python", "r": "R", "ycsb-a": "Redis, YCSB A"}
TITLES = {
    "load_plus_stall_seconds": "Load plus stall, seconds",
    "run_seconds": "Run time, seconds",
    "peak_mib": "Peak EPC (natively RSS), MiB",
}


def bars(
    axes: Any, results: Results, workload: str, variants: Sequence[str], key: str
) -> None:
    """A bar for each variant's median, with whiskers to the least and the most."""
    for row, variant in enumerate(variants):
        problem = results.problem(workload, variant)
        label: str = problem.outcome if problem else "-"
        end = 0.0
        if spread := results.spread(workload, variant, key):
            middle, end = spread.median, spread.high
            label = f"{middle:.3g}" if middle < 100 else f"{middle:.0f}"
            colour = COLOURS.get(variant.partition("/")[0], OTHER_COLOUR)
            whiskers = [[middle - spread.low], [end - middle]]
            axes.barh(row, middle, xerr=whiskers, color=colour)
        # The gap keeps a whisker from reading as a minus sign.
        beside = {"xytext": (6, 0), "textcoords": "offset points"}
        axes.annotate(label, (end, row), va="center", fontsize="small", **beside)
    axes.set_yticks(range(len(variants)), variants)
    axes.set_ylim(len(variants) - 0.4, -0.6)
    axes.set_xlim(0, 1.2 * axes.get_xlim()[1])
    axes.spines[["top", "right"]].set_visible(False)


def overview(results: Results, workloads: Sequence[str], key: str) -> Any:
    rows = ceil(len(workloads) / 3)
    figure = Figure(figsize=(12, 0.5 + 2 * rows), layout="constrained")
    figure.suptitle(f"{TITLES[key]} (emulated; shorter is better)")
    shown = [each.name for each in POLICIES]
    if key != "load_plus_stall_seconds":
        shown += ["native", "runsc"]
    for index, workload in enumerate(workloads):
        axes = figure.add_subplot(rows, 3, index + 1, title=workload)
        variants = [each for each in results.variants(workload) if each in shown]
        bars(axes, results, workload, variants or ["adaptive"], key)
    return figure


def detail(results: Results, workload: str) -> Any:
    variants = results.variants(workload)
    figure = Figure(figsize=(12, 1.2 + 0.25 * len(variants)), layout="constrained")
    figure.suptitle(f"{workload} (emulated; shorter is better)")
    for axes, key in zip(figure.subplots(1, len(TITLES), sharey=True), TITLES):
        bars(axes, results, workload, variants, key)
        axes.set_title(TITLES[key])
    return figure


def headline(results: Results, workloads: Sequence[str]) -> Any:
    """Time against footprint, so that the best policy is nearest the origin."""
    figure = Figure(figsize=(3.6 * len(workloads), 3.7), layout="constrained")
    figure.suptitle("Time lost to memory, against memory held (emulated)")
    for index, workload in enumerate(workloads):
        title = HEADLINE[workload]
        axes = figure.add_subplot(1, len(workloads), index + 1, title=title)
        for policy, marker in zip((each.name for each in POLICIES), "*s^vDo"):
            size, time = (
                results.spread(workload, policy, key)
                for key in ("peak_mib", "load_plus_stall_seconds")
            )
            if size and time:
                axes.errorbar(
                    size.median,
                    time.median,
                    yerr=[[time.median - time.low], [time.high - time.median]],
                    fmt=marker,
                    markersize=15 if policy == "adaptive" else 7,
                    color=COLOURS[policy],
                    label=None if index else policy,
                )
        axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.set_xlabel("Peak EPC, MiB")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel(TITLES["load_plus_stall_seconds"])
    figure.get_layout_engine().set(rect=(0, 0.08, 1, 0.92))
    figure.legend(loc="lower center", ncol=len(POLICIES), frameon=False)
    return figure


def draw(results: Results, folder: Path) -> None:
    # Text stays text, which makes the files small and searchable.
    rcParams["svg.fonttype"] = "none"
    workloads = [name for name in results.workloads() if name in PAPER + OTHERS]
    for workload in workloads:
        if not COLOURS.keys() >= set(results.variants(workload)):
            detail(results, workload).savefig(folder / f"{workload}.svg")
    if shown := [name for name in HEADLINE if name in workloads]:
        headline(results, shown).savefig(folder / "headline.svg")
    for key in TITLES if workloads else ():
        overview(results, workloads, key).savefig(folder / f"{key}.svg")
