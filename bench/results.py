"""The results of a benchmark, their summaries and their JSON form."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

VERSION = 1


@dataclass(frozen=True)
class Run:
    workload: str
    variant: str
    repetition: int
    outcome: Literal["ok", "failed", "not run"]
    reason: str
    figures: dict[str, float]


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float


@dataclass
class Results:
    # How and where the benchmark ran.
    setup: dict[str, str]
    runs: list[Run] = field(default_factory=list)

    def workloads(self) -> list[str]:
        return list(dict.fromkeys(run.workload for run in self.runs))

    def variants(self, workload: str) -> list[str]:
        runs = (run for run in self.runs if run.workload == workload)
        return list(dict.fromkeys(run.variant for run in runs))

    def of(self, workload: str, variant: str) -> list[Run]:
        key = (workload, variant)
        return [run for run in self.runs if (run.workload, run.variant) == key]

    def problem(self, workload: str, variant: str) -> Run | None:
        runs = self.of(workload, variant)
        return next((run for run in runs if run.outcome != "ok"), None)

    def samples(self, workload: str, variant: str, key: str) -> list[float]:
        """One for each round, or none if any failed: survivors would flatter."""
        if self.problem(workload, variant):
            return []
        runs = self.of(workload, variant)
        return [run.figures[key] for run in runs if key in run.figures]

    def spread(self, workload: str, variant: str, key: str) -> Spread | None:
        values = self.samples(workload, variant, key)
        return Spread(median(values), min(values), max(values)) if values else None

    def ratios(self, workload: str, variant: str, base: str) -> list[float]:
        """A variant's run time over another's in the same round, sorted."""
        times = (
            self.samples(workload, each, "run_seconds") for each in (variant, base)
        )
        return sorted(ours / theirs for ours, theirs in zip(*times))

    def save(self, file: Path) -> None:
        summary = {
            workload: {
                variant: {
                    key: asdict(spread)
                    for key in self.of(workload, variant)[0].figures
                    if (spread := self.spread(workload, variant, key))
                }
                for variant in self.variants(workload)
            }
            for workload in self.workloads()
        }
        head = {"version": VERSION, "timing": "emulated", "summary": summary}
        file.write_text(json.dumps(head | asdict(self), indent=1) + "\n")

    @staticmethod
    def load(file: Path) -> "Results":
        stored = json.loads(file.read_text())
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            raise ValueError(f"it is not a results.json of version {VERSION}")
        return Results(stored["setup"], [Run(**run) for run in stored["runs"]])
