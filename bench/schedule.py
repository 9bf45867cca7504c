"""Interleaves the runs of one workload, and checks each one's output."""

from collections.abc import Callable, Iterator

from .images import Failure, Instance
from .measure import measure, reason_not_to_run
from .results import Run
from .variants import NATIVE, Variant
from .workloads import Workload


def interleave(
    name: str,
    workload: Workload,
    instance: Callable[[], Instance],
    rounds: dict[Variant, int],
    timeout: float,
) -> Iterator[Run]:
    """Gives a result for every variant in its rounds. The native one comes first."""
    expected = None
    for repetition in range(max(rounds.values())):
        variants = [each for each, count in rounds.items() if repetition < count]
        # Each round starts one later, so that no variant always has the same place.
        shift = repetition % len(variants)
        for variant in variants[shift:] + variants[:shift]:
            which = (name, variant.name, repetition)
            if reason := reason_not_to_run(workload, variant):
                yield Run(*which, "not run", reason, {})
                continue
            try:
                if expected is None and variant != NATIVE:
                    raise Failure("there is no native output to compare with")
                output, figures = measure(instance(), workload, variant, timeout)
                expected = output if expected is None else expected
                if output != expected:
                    raise Failure(f"it printed {output!r}, but natively {expected!r}")
            except (Failure, OSError) as error:
                yield Run(*which, "failed", " ".join(str(error).split()), {})
            else:
                yield Run(*which, "ok", "", figures)
