"""The results as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from .results import Results, Spread
from .scaling import HOLD_NS
from .targets import judge
from .variants import ASSUMPTIONS, LADDER, POLICIES
from .workloads import FORKS, MANY_THREADS, SEQUENTIAL, SERVERS, SERVICES, STORAGE

CAUSES_SHOWN = 6
# The heading, the figure and its decimals.
COLUMNS = (
    ("Load s", "load_seconds", 3),
    ("Run s", "run_seconds", 2),
    ("Stall s", "app_stall_seconds", 3),
    ("Stall %", "stall_percent", 1),
    ("Exits", "app_exits", 0),
    ("Peak MiB", "peak_mib", 0),
    ("Final MiB", "final_mib", 0),
    ("Load overhead s", "load_emulator_overhead_seconds", 3),
    ("Run overhead s", "emulator_overhead_seconds", 2),
)
SEQUENTIAL_COLUMNS = tuple(
    (f"{what.title()} MiB/s", f"{what}_mib_per_second", 0)
    for what in ("write", "read", "encrypt", "decrypt")
)
FILES_COLUMNS = (
    ("Open ms", "open_ms", 1),
    ("Cold look-up ns", "cold_look_up_ns", 0),
    ("Look-up ns", "look_up_ns", 0),
    ("Peak MiB", "peak_mib", 0),
)

# A workload gets those for which it has figures.
PROCESS_COLUMNS = (
    ("Each ns", "ns_per_operation", 0),
    ("First ns a page", "first_ns_per_page", 0),
    ("Later ns a page", "later_ns_per_page", 0),
    *(
        (f"{mix.title()}/s, {count}", f"{mix}_{name}_per_second", 0)
        for mix in ("select", "mixed")
        for name, count in (("one", 1), ("eight", 8))
    ),
    ("Requests/s", "requests_per_second", 0),
    ("Pause ms", "pause_ms", 0),
    ("Run s", "run_seconds", 2),
    ("Exits", "app_exits", 0),
    ("Peak MiB", "peak_mib", 0),
)


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in cells)
    return f"## {title}\n\n" + "".join(f"| {line} |\n" for line in lines) + "\n"


def show(spread: Spread | None, decimals: int) -> str:
    if spread is None:
        return "-"
    middle, low, high = (
        f"{value:.{decimals}f}" for value in (spread.median, spread.low, spread.high)
    )
    return middle if low == high else f"{middle} ({low}-{high})"


def figures(results: Results, workload: str) -> str:
    columns: Sequence[tuple[str, str, int]] = COLUMNS
    if workload in STORAGE:
        columns = SEQUENTIAL_COLUMNS if workload in SEQUENTIAL else FILES_COLUMNS
    if workload in FORKS + SERVERS + SERVICES:
        runs = (run for run in results.runs if run.workload == workload)
        known = {key for run in runs for key in run.figures}
        columns = [each for each in PROCESS_COLUMNS if each[1] in known] or COLUMNS

    def cells(variant: str) -> list[str]:
        if problem := results.problem(workload, variant):
            return [problem.outcome, *[""] * (len(columns) - 1)]
        return [
            show(results.spread(workload, variant, key), decimals)
            for _, key, decimals in columns
        ]

    head = ["Variant", *(heading for heading, _, _ in columns)]
    rows = [[variant, *cells(variant)] for variant in results.variants(workload)]
    return table(f"{workload} (emulated)", head, rows)


def commonest(results: Results, workload: str, prefix: str) -> str:
    runs = results.of(workload, "adaptive")
    counts = {
        key.removeprefix(prefix): median(run.figures.get(key, 0) for run in runs)
        for key in {key for run in runs for key in run.figures}
        if key.startswith(prefix)
    }
    most = Counter(counts).most_common(CAUSES_SHOWN)
    return ", ".join(f"{name} {count:.0f}" for name, count in most if count)


def exits(results: Results) -> Iterator[list[str]]:
    for workload in results.workloads():
        cells = [commonest(results, workload, it) for it in ("exits/", "calls/")]
        if any(cells):
            yield [workload, *cells]


def locks(results: Results) -> Iterator[list[str]]:
    for workload in MANY_THREADS:
        samples = partial(results.samples, workload, "adaptive")
        for count in samples("operation_count")[:1]:
            each = (median(samples(f"locks/{lock}")) / count for lock in HOLD_NS)
            yield [workload, *(f"{it:.3f}" for it in each)]


def ladder(results: Results) -> Iterator[list[str]]:
    for workload in results.workloads():
        ran = results.variants(workload)
        if not any(rung.name in ran for rung in LADDER if rung not in POLICIES):
            continue
        base = results.spread(workload, "static", "run_seconds")
        base_stall = results.spread(workload, "static", "app_stall_seconds")
        for rung in (each for each in LADDER if each.name != "static"):
            ratios = results.ratios(workload, rung.name, "static")
            stall = results.spread(workload, rung.name, "app_stall_seconds")
            measured = ["-", "-"]
            if base and base_stall and stall:
                added = (stall.median - base_stall.median) / base.median
                measured = [f"{median(ratios) - 1:+.0%}", f"{added:+.0%}"]
            yield [workload, rung.name, *measured, rung.published.get(workload, "-")]


def rankings(results: Results) -> Iterator[list[str]]:
    key = "load_plus_stall_seconds"
    for workload in results.workloads():
        orders = {
            assumption: sorted(
                (spread.median, variant.policy)
                for variant in group
                if (spread := results.spread(workload, variant.name, key))
            )
            for assumption, group in ASSUMPTIONS.items()
        }
        if sum(map(bool, orders.values())) < 2:
            continue
        usual = [policy for _, policy in orders["default"]]
        for assumption, order in orders.items():
            text = " < ".join(f"{policy} {seconds:.2f}" for seconds, policy in order)
            ranked = [policy for _, policy in order]
            holds = "the winner" if ranked[:1] == usual[:1] else "no"
            yield [workload, assumption, text, "yes" if ranked == usual else holds]


def problems(results: Results) -> Iterator[list[str]]:
    workloads: dict[tuple[str, ...], Counter[str]] = {}
    for run in (run for run in results.runs if run.outcome != "ok"):
        cause = (run.variant, run.outcome, run.reason)
        workloads.setdefault(cause, Counter())[run.workload] += 1
    for key, counts in workloads.items():
        yield [*key, str(counts.total()), ", ".join(counts)]


def report(results: Results) -> str:
    verdicts = list(judge(results))
    judged = [each for each in verdicts if each.outcome != "not judged"]
    tally = Counter(each.outcome for each in verdicts)
    return "".join(
        [
            "# Benchmark (emulated)\n\n"
            "Enclave timings are emulated: nothing here ran on SGX hardware. A cell is a"
            " median, with the least and the most. Peak is EPC, or natively RSS; for a"
            " server or a job, its proportional set size.\n\n",
            table("Setup", ["Key", "Value"], list(results.setup.items())),
            *(figures(results, workload) for workload in results.workloads()),
            table(
                "The commonest exits of adaptive",
                ["Workload", "The program's exits", "Host calls, of all threads"],
                list(exits(results)),
            ),
            table(
                "Shared locks taken for each operation",
                ["Workload", *HOLD_NS],
                list(locks(results)),
            ),
            table(
                "The paper's ladder, against static's run time (emulated)",
                ["Workload", "Strategy", "Run time", "Added stall", "Published"],
                list(ladder(results)),
            ),
            table(
                "Load plus stall under other assumptions (emulated)",
                ["Workload", "Assumption", "Seconds", "Ranking holds"],
                list(rankings(results)),
            ),
            table(
                "Runs without figures",
                ["Variant", "Outcome", "Reason", "Runs", "Workloads"],
                list(problems(results)),
            ),
            table(
                "Targets for adaptive (emulated)",
                ["Target", "Workload", "Figure", "Outcome"],
                [[it.target, it.workload, it.figure, it.outcome] for it in judged],
            ),
            ", ".join(f"{count} {outcome}" for outcome, count in tally.items()) + ".\n",
        ]
    )
