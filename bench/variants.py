"""The ways to run a workload, as plain data."""

from dataclasses import dataclass, field, replace
from typing import Literal

# The defaults of the costs that docs/emulator.md lists as assumed.
ASSUMED_COSTS = {
    "aex": 8.3,
    "eresume": 9.2,
    "eaccept": 8,
    "emodpe": 8,
    "eacceptcopy": 10,
    "edeccssa": 8,
    "ewb": 9.5,
    "eldu": 8,
    "etrack": 5,
    "kernel_fault": 5,
    "removal_probe": 3.5,
    "host_signal": 7,
    "mprotect": 5,
    "pte": 0.04,
    "ereport": 30,
    "egetkey": 30,
}


@dataclass(frozen=True)
class Variant:
    name: str
    # A policy, or else `native`, `runsc` or `gramine`.
    policy: str
    knobs: dict[str, str | int] = field(default_factory=dict)
    head_start_mib: int | None = None
    # The `cache_limit`, as a share of the workload's pool.
    cache_percent: int | None = None
    assumed_cost_factor: float = 1
    host_read: Literal["returns", "faults"] = "returns"
    timed: bool = True
    one_core: bool = False
    # By workload, the paper's run time against `static`.
    published: dict[str, str] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.name)

    def resource_limits(self, pool_mib: int) -> dict[str, object]:
        edmm = {"policy": self.policy, **self.knobs}
        # The strategies that the other policies stand for leave freed pages open, so
        # they are not made to pay for closing them.
        if self.policy != "adaptive":
            edmm["close_unmapped"] = False
        if self.cache_percent is not None:
            edmm["cache_limit"] = f"{pool_mib * 1024 * self.cache_percent // 100}KB"
        limits: dict[str, object] = {"user_space_max_size": f"{pool_mib}MB"}
        if self.head_start_mib is not None:
            limits["user_space_size"] = f"{self.head_start_mib}MB"
        return limits | {"edmm": edmm}

    def costs(self) -> dict[str, float]:
        factor = self.assumed_cost_factor
        return {name: cost * factor for name, cost in ASSUMED_COSTS.items()}


def fault_around(pages: int) -> dict[str, str | int]:
    size = f"{4 * pages}KB"
    return {"fault_around_min": size, "fault_around_max": size, "add_pages": "batch"}


NATIVE = Variant("native", "native")
RUNSC = Variant("runsc", "runsc")
GRAMINE = Variant("gramine", "gramine")
GRAMINE_EDMM = Variant("gramine+edmm", "gramine")
ADAPTIVE = Variant("adaptive", "adaptive")
STATIC = Variant("static", "static")
EAGER = Variant("eager", "eager", published={"gcbench": "+41%", "r": "+5%"})
DEMAND = Variant("demand", "demand", published={"gcbench": "+58%", "r": "+10%"})
BATCHED = Variant("batched", "batched", head_start_mib=64)
POLICIES = (ADAPTIVE, STATIC, EAGER, DEMAND, Variant("retain", "retain"), BATCHED)

# From Dhanraj et al., "Adaptive and Efficient Dynamic Memory Management for Hardware
# Enclaves". Their `edmm` is `eager`, and their `edmm+demand` is `demand`.
BATCH: dict[str, str | int] = {"add_pages": "batch"}
LAZY_FREE = {"gcbench": "-2% to -3% (best of 5 and 15)"}
LADDER = (
    STATIC,
    EAGER,
    DEMAND,
    Variant("edmm+pre64", "eager", {}, 64),
    Variant("edmm+pre128", "eager", {}, 128, published={"gcbench": "on par"}),
    Variant("edmm+pre512", "eager", {}, 512, published={"r": "+4%"}),
    Variant("edmm+pre64+batch", "eager", BATCH, 64, published={"gcbench": "+28%"}),
    *(
        Variant(
            f"edmm+demand{pages}",
            "demand",
            fault_around(pages),
            published={"gcbench": f"{gain} points below demand"},
        )
        for pages, gain in ((8, 5), (64, 10))
    ),
    *(
        Variant(
            f"edmm+pre64+{name}+lf{percent}",
            policy,
            knobs,
            head_start_mib=64,
            cache_percent=percent,
            published=LAZY_FREE,
        )
        for name, policy, knobs in (
            ("batch", "eager", BATCH),
            ("demand8", "demand", fault_around(8)),
        )
        for percent in (5, 15)
    ),
)

# Every policy, under each other guess at the hardware.
ASSUMPTIONS = {
    "default": POLICIES,
    **{
        name: tuple(
            replace(each, name=f"{each.name}/{name}", assumed_cost_factor=factor)
            for each in POLICIES
        )
        for name, factor in (("costs-halved", 0.5), ("costs-doubled", 2))
    },
    "read-faults": tuple(
        replace(each, name=f"{each.name}/read-faults", host_read="faults")
        for each in POLICIES
    ),
}

MECHANISMS = (
    ADAPTIVE,
    Variant("no-worker", "adaptive", BATCH),
    Variant("no-fault-around", "adaptive", {"fault_around_max": "4KB"}),
    Variant("no-commit-ahead", "adaptive", {"commit_ahead": "0B"}),
    Variant("no-cache", "adaptive", {"cache_limit": "0B"}),
    Variant("no-background-zeroing", "adaptive", {"zeroing": "reuse"}),
    Variant("no-background-trim", "adaptive", {"background_trim": False}),
    Variant("no-cache-keep", "adaptive", {"cache_keep": "0B"}),
    Variant("no-decay", "adaptive", {"cache_decay_ms": 0}),
    Variant("no-trim-budget", "adaptive", {"trim_budget_permille": 1000}),
    Variant("no-closing", "adaptive", {"close_unmapped": False}),
    Variant("no-aex-notify", "adaptive", {"aex_notify": False}),
)

UNTIMED = replace(ADAPTIVE, name="adaptive/untimed", timed=False)
ONE_CORE = tuple(
    replace(each, name=f"{each.name}/one-core", one_core=True)
    for each in (ADAPTIVE, BATCHED)
)
