"""The targets for `adaptive`, each judged on the medians of the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import comb, inf
from statistics import median

from .results import Results
from .scaling import DRIVER_NS, serial_ns
from .variants import POLICIES
from .workloads import (
    IDLE_SECONDS,
    IDLE_THREADS,
    JOBS,
    OTHERS,
    PAPER,
    SEQUENTIAL,
    SERVERS,
    THREADED,
    YCSB,
)

# The most that a cost may grow and still count as flat.
FLAT = 1.25
# What the default cost table charges to restrict one page: EMODPR, ETRACK and EACCEPT.
RESTRICTION_NS = (3.5 + 5 + 8) / 2.7 * 1000
# The figure, and whether it meets the target.
Finding = tuple[str, bool]


@dataclass(frozen=True)
class Verdict:
    target: str
    workload: str
    figure: str
    outcome: str


class Lacking(Exception):
    """A figure that a target needs is not in the results."""

    def __init__(self, results: Results, workload: str, variant: str) -> None:
        problem = results.problem(workload, variant)
        failed = problem is not None and problem.outcome == "failed"
        super().__init__(f"{variant} {'failed' if failed else 'was not run'}")
        ours = variant.startswith("adaptive")
        self.outcome = "missed" if failed and ours else "not judged"


def figure(
    results: Results, workload: str, key: str, variant: str = "adaptive"
) -> float:
    spread = results.spread(workload, variant, key)
    if spread is None:
        raise Lacking(results, workload, variant)
    return spread.median


def stall(limit: float, results: Results, workload: str) -> Finding:
    percent = figure(results, workload, "stall_percent")
    return f"{percent:.2f}%", percent <= limit


def cost(rivals: list[str], factor: float, results: Results, workload: str) -> Finding:
    key = "load_plus_stall_seconds"
    ours = figure(results, workload, key)
    theirs = {
        rival: spread.median
        for rival in rivals
        if (spread := results.spread(workload, rival, key))
    }
    if not theirs:
        raise Lacking(results, workload, rivals[0])
    best = min(theirs, key=theirs.__getitem__)
    text = f"{ours:.3f} s; {best} {theirs[best]:.3f} s"
    if absent := [rival for rival in rivals if rival not in theirs]:
        text += f"; no figure for {', '.join(absent)}"
    return text, ours < factor * theirs[best]


def pairs(values: list[float], limit: float) -> str:
    """Counts them, and warns unless a two-sided sign test at 5% picks a side."""
    above = sum(value > limit for value in values)
    fewer = min(above, len(values) - above)
    tail = sum(comb(len(values), count) for count in range(fewer + 1))
    sure = 2 * tail / (1 << len(values)) <= 0.05
    return f"pairs: {len(values)}{'' if sure else ', too few to tell'}"


def steady_stall(results: Results, workload: str) -> Finding:
    """The stall that a mix adds to a run that only loads the records."""
    whole = figure(results, workload, "stall_percent")
    # Without that run there is only the whole, which is an upper bound.
    if not results.spread("ycsb-load", "adaptive", "run_seconds"):
        return f"{whole:.2f}% with loading", whole <= 1
    added = [
        [
            value - figure(results, "ycsb-load", key)
            for value in results.samples(workload, "adaptive", key)
        ]
        for key in ("app_stall_seconds", "run_seconds")
    ]
    shares = [100 * max(0, lost) / run if run > 0 else inf for lost, run in zip(*added)]
    text = f"{median(shares):.2f}% ({whole:.2f}% with loading); {pairs(shares, 1)}"
    return text, median(shares) <= 1


def paired(
    ours: str, base: str, limit: float, results: Results, workload: str
) -> Finding:
    for variant in (ours, base):
        figure(results, workload, "run_seconds", variant)
    ratios = results.ratios(workload, ours, base)
    text = f"{median(ratios) - 1:+.1%}; {pairs(ratios, limit)}"
    return text, median(ratios) <= limit


def peak(results: Results, workload: str) -> Finding:
    ours = figure(results, workload, "peak_mib")
    limit = 1.25 * figure(results, workload, "peak_mib", "native") + 32
    return f"{ours:.0f} MiB; limit {limit:.0f}", ours <= limit


def idle_thread(results: Results, workload: str) -> Finding:
    many, one = (
        figure(results, it, "peak_mib") for it in (workload, "one-idle-thread")
    )
    kib = 1024 * (many - one) / (IDLE_THREADS - 1)
    return f"{kib:.0f} KiB", kib <= 96


def driver_limits(results: Results, workload: str) -> Finding:
    pages = figure(results, workload, "operation_count")
    costs = serial_ns(lambda lock: figure(results, workload, f"locks/{lock}") / pages)
    worst = max(costs, key=costs.__getitem__)
    text = f"{worst} {costs[worst]:.0f} ns a page; the driver {DRIVER_NS:.0f}"
    return text, costs[worst] < DRIVER_NS


def shrinks(results: Results, workload: str) -> Finding:
    final = figure(results, workload, "final_mib")
    return f"{final:.1f} MiB, with none live", final <= 32


def loads_faster(results: Results, workload: str) -> Finding:
    ours = figure(results, workload, "load_seconds")
    factor = figure(results, workload, "load_seconds", "static") / ours
    return f"{factor:.0f}x", factor >= 10


def starts_quickly(results: Results, workload: str) -> Finding:
    ours = figure(results, workload, "wall_seconds", "adaptive/untimed")
    native = figure(results, workload, "wall_seconds", "native")
    text = f"{ours / native:.1f}x: {1000 * ours:.0f} ms; native {1000 * native:.0f} ms"
    return text, ours <= 2 * native


def idles(results: Results, workload: str) -> Finding:
    with_sleep = figure(results, workload, "cpu_seconds")
    share = (with_sleep - figure(results, "no-idle", "cpu_seconds")) / IDLE_SECONDS
    return f"{max(0, share):.2%}", share < 0.01


def flat(
    small: str,
    results: Results,
    workload: str,
    key: str = "ns_per_operation",
    unit: str = "ns",
) -> Finding:
    after = figure(results, workload, key)
    before = figure(results, small, key)
    text = f"{after / before:.2f}x: {before:.0f} to {after:.0f} {unit}"
    after_natively, before_natively = (
        figure(results, each, key, "native") for each in (workload, small)
    )
    text += f"; natively {after_natively / before_natively:.2f}x"
    return text, after <= FLAT * before


def keeps_up(transfer: str, cipher: str, results: Results, workload: str) -> Finding:
    key = f"{transfer}_mib_per_second"
    ours = figure(results, workload, key)
    disk = figure(results, workload, key, "native")
    alone = figure(results, workload, f"{cipher}_mib_per_second", "native")
    share = ours / min(disk, alone)
    text = f"{share:.0%}: {ours:.0f} MiB/s; cipher {alone:.0f}, natively {disk:.0f}"
    return text, share >= 0.5


def times(
    limit: float, base: str | None, key: str, results: Results, workload: str
) -> Finding:
    """A cost, against that of the workload `base`, or else of the native run."""
    ours = figure(results, workload, key)
    theirs = figure(results, base or workload, key, "adaptive" if base else "native")
    text = f"{ours / theirs:.1f}x: {ours:.0f} ns against {theirs:.0f}"
    return text, ours <= limit * theirs


def rate(least: float, key: str, results: Results, workload: str) -> Finding:
    ours = figure(results, workload, key)
    native = figure(results, workload, key, "native")
    return (
        f"{ours / native:.0%}: {ours:.0f} against {native:.0f}",
        ours >= least * native,
    )


def scales(mix: str, results: Results, workload: str) -> Finding:
    one, eight = (
        figure(results, workload, f"{mix}_{name}_per_second")
        for name in ("one", "eight")
    )
    return f"{eight:.0f} against {one:.0f}", eight >= one


def pauses(key: str, results: Results, workload: str) -> Finding:
    ours = figure(results, workload, key)
    return f"{ours / RESTRICTION_NS:.2f}x: {ours:.0f} ns", ours <= 1.25 * RESTRICTION_NS


EACH = "ns_per_operation"
RIVALS = [each.name for each in POLICIES if each.name != "adaptive"]
TARGETS: list[tuple[str, tuple[str, ...], Callable[[Results, str], Finding]]] = [
    ("Stall at most 1% of run time", ("gcbench", *YCSB), partial(stall, 1)),
    ("Steady stall at most 1% of run time", YCSB, steady_stall),
    ("Stall at most 3% of run time", ("r",), partial(stall, 3)),
    (
        "Load plus stall at most a quarter of Gramine's",
        ("gcbench", "r", "ycsb-a"),
        partial(cost, ["gramine", "gramine+edmm"], 0.25),
    ),
    ("Load plus stall below every other policy's", PAPER, partial(cost, RIVALS, 1)),
    (
        "Load plus stall within 5% of eager, demand and batched",
        OTHERS,
        partial(cost, ["eager", "demand", "batched"], 1.05),
    ),
    (
        "Run time within 3% of static's",
        PAPER,
        partial(paired, "adaptive", "static", 1.03),
    ),
    ("Peak EPC at most 1.25x native RSS plus 32 MiB", PAPER + OTHERS, peak),
    ("Within 32 MiB of live memory, 4 s after freeing 1 GiB", ("shrink",), shrinks),
    ("Loads 10x faster than static with 2 GB", ("python-start",), loads_faster),
    ("Untimed, at most 2x the native wall time", ("python-start",), starts_quickly),
    ("Idle, under 1% of a core", ("idle",), idles),
    (
        "On one core, no slower than batched",
        ("gcbench", "ycsb-a", "threads-2"),
        partial(paired, "adaptive/one-core", "batched/one-core", 1),
    ),
    ("Flat from 1,000 mappings", ("mappings-50k",), partial(flat, "mappings-1k")),
    ("Flat from 400 MB touched", ("fill-4gb",), partial(flat, "fill-400mb")),
    (
        "A round trip within 2x of 1 MB's",
        ("pipe-400mb",),
        partial(times, 2, "pipe-1mb", EACH),
    ),
    (
        "A round trip within 3x of a spawned pair's",
        ("pipe-1mb", "pipe-400mb"),
        partial(times, 3, "pipe-spawned", EACH),
    ),
    ("Within 10x of native", ("manager",), partial(times, 10, None, EACH)),
    (
        "Within 2x of native",
        ("start-true", "thread-start"),
        partial(times, 2, None, EACH),
    ),
    (
        "A child's cost flat from 250",
        ("children-1000",),
        partial(times, FLAT, "children-250", EACH),
    ),
    *(
        (
            f"A {which} fork at most 1.25x restricting each page {pages}",
            ("fork-pause",),
            partial(pauses, f"{which}_ns_per_page"),
        )
        for which, pages in (("first", "used"), ("later", "written"))
    ),
    *(
        (f"{mix.title()}, 8 clients: {target}", ("postgresql",), check)
        for mix in ("select", "mixed")
        for target, check in (
            ("at least the rate of one", partial(scales, mix)),
            (
                "half of native on one core",
                partial(rate, 0.5, f"{mix}_eight_per_second"),
            ),
        )
    ),
    (
        "75% of native on one core",
        ("nginx", "gunicorn"),
        partial(rate, 0.75, "requests_per_second"),
    ),
    (
        "Peak EPC at most 1.25x native PSS plus 32 MiB",
        (*SERVERS, *THREADED, "redis-one", *JOBS),
        peak,
    ),
    ("An idle thread holds at most 96 KiB", ("idle-threads",), idle_thread),
    ("Modelled, only the driver limits growth", ("grow-64",), driver_limits),
    ("80% of native", THREADED, partial(rate, 0.8, "requests_per_second")),
    ("85% of native", ("redis-one",), partial(rate, 0.85, "requests_per_second")),
    ("Within 1.5x of native", ("clock",), partial(times, 1.5, None, EACH)),
    *(
        (
            f"{transfer.title()}s at half the speed of the cipher or the disk",
            SEQUENTIAL,
            partial(keeps_up, transfer, cipher),
        )
        for transfer, cipher in (("write", "encrypt"), ("read", "decrypt"))
    ),
    *(
        (
            f"{what} flat from 10,000 files",
            ("files-100k",),
            partial(flat, "files-10k", key=key, unit=key[-2:]),
        )
        for what, key in (
            ("Opening", "open_ms"),
            ("A cold look-up", "cold_look_up_ns"),
            ("A look-up", "look_up_ns"),
        )
    ),
]


def judge(results: Results) -> Iterator[Verdict]:
    for target, workloads, check in TARGETS:
        for workload in workloads:
            try:
                text, met = check(results, workload)
                yield Verdict(target, workload, text, "met" if met else "missed")
            except Lacking as lack:
                yield Verdict(target, workload, str(lack), lack.outcome)
