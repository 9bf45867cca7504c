"""Which variants run on which workloads, and how often."""

from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from . import variants
from .variants import Variant
from .workloads import (
    FORKS,
    MANY_THREADS,
    OTHERS,
    PAPER,
    SERVERS,
    SERVICES,
    STORAGE,
    YCSB,
)

TRIO = ("gcbench", "r", "ycsb-a")
PEERS = (variants.GRAMINE, variants.GRAMINE_EDMM)
PROBES = (
    *("ycsb-load", "shrink", "no-idle", "idle"),
    *("mappings-1k", "mappings-50k", "fill-400mb", "fill-4gb"),
)
CHURNING = (
    *(*TRIO, "refill", "java", "scatter", "realloc", "threads-8"),
    *("shrink", "small-bursts", "quick-bursts"),
)


class Group(NamedTuple):
    variants: tuple[Variant, ...]
    workloads: tuple[str, ...]
    # Stalls and sizes repeat well. Run times do not, and are compared in many rounds.
    rounds: int


STUDIES = {
    "policies": [Group((variants.RUNSC, *variants.POLICIES), PAPER + OTHERS, 3)],
    "peers": [Group((*PEERS, variants.ADAPTIVE, variants.EAGER), TRIO, 3)],
    "pairs": [Group((variants.ADAPTIVE, variants.STATIC), TRIO, 11)],
    "probes": [
        Group((variants.ADAPTIVE,), PROBES, 3),
        Group((variants.UNTIMED,), ("python-start",), 15),
        Group(variants.ONE_CORE, ("gcbench", "ycsb-a", "threads-2"), 6),
    ],
    "ladder": [Group(variants.LADDER, ("gcbench", "r"), 1)],
    "assumptions": [Group(tuple(chain(*variants.ASSUMPTIONS.values())), TRIO, 1)],
    "mechanisms": [Group(variants.MECHANISMS, CHURNING, 1)],
    "processes": [Group((variants.ADAPTIVE,), FORKS + SERVERS, 5)],
    "services": [Group((variants.ADAPTIVE,), SERVICES, 5)],
    "locks": [Group((variants.ADAPTIVE,), MANY_THREADS, 3)],
    "storage": [Group((variants.ADAPTIVE,), STORAGE, 7)],
}
QUICK_STUDIES = ("policies", "probes", "storage")
# The workloads and variants that a quick run has only if they are asked for.
SLOW = (*YCSB[1:], "refill", "threads-1", "fill-400mb", "fill-4gb", "runsc", "gramine")


def plan(
    studies: Collection[str],
    workloads: Collection[str],
    policies: Collection[str],
    rounds: int | None,
) -> dict[str, dict[Variant, int]]:
    """The variants of each workload, the native one first, with their rounds."""
    chosen: dict[str, dict[Variant, int]] = {}
    for group in chain(*(STUDIES[study] for study in studies)):
        wanted = [each for each in group.variants if each.policy in policies]
        for workload in (name for name in group.workloads if name in workloads):
            for variant in wanted:
                listed = chosen.setdefault(workload, {variants.NATIVE: 1})
                count = rounds or group.rounds
                listed[variant] = max(listed.get(variant, 0), count)
                # The native run is a yardstick for these, and else only for the output.
                is_compared = workload in STORAGE + FORKS + SERVERS + SERVICES
                if variant in (variants.RUNSC, variants.UNTIMED) or is_compared:
                    listed[variants.NATIVE] = max(listed[variants.NATIVE], count)
    return chosen
