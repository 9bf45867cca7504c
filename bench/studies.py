"""Which variants run on which workloads."""

from collections.abc import Collection
from itertools import chain

from . import variants
from .variants import Variant
from .workloads import OTHERS, PAPER

TRIO = ("gcbench", "r", "ycsb-a")
PROBES = (
    *("ycsb-load", "shrink", "no-idle", "idle"),
    *("mappings-1k", "mappings-50k", "fill-400mb", "fill-4gb"),
)
CHURNING = (*TRIO, "refill", "java", "go", "scatter", "realloc", "threads-8", "shrink")

# Each study is some groups of variants, each with its usual workloads.
STUDIES: dict[str, list[tuple[tuple[Variant, ...], tuple[str, ...]]]] = {
    "policies": [((variants.RUNSC, *variants.POLICIES), PAPER + OTHERS)],
    "probes": [
        ((variants.ADAPTIVE,), PROBES),
        ((variants.UNTIMED,), ("python-start",)),
        (variants.ONE_CORE, ("gcbench", "ycsb-a", "threads-2")),
    ],
    "ladder": [(variants.LADDER, TRIO)],
    "assumptions": [(tuple(chain(*variants.ASSUMPTIONS.values())), TRIO)],
    "mechanisms": [(variants.MECHANISMS, CHURNING)],
}
QUICK_STUDIES = ("policies", "probes")


def plan(
    studies: Collection[str], workloads: Collection[str], policies: Collection[str]
) -> dict[str, list[Variant]]:
    """The variants of each workload, the native one first."""
    chosen: dict[str, list[Variant]] = {}
    for group, usual in chain(*(STUDIES[study] for study in studies)):
        for workload in (name for name in usual if name in workloads):
            for variant in (each for each in group if each.policy in policies):
                listed = chosen.setdefault(workload, [variants.NATIVE])
                if variant not in listed:
                    listed.append(variant)
    return chosen
