"""The size of a native run: the proportional set size of all its processes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread


def proportional_mib(pid: int) -> float:
    total, pids = 0, [str(pid)]
    while pids:
        folder = Path("/proc", pids.pop())
        # One may end meanwhile.
        with suppress(OSError):
            sizes = (folder / "smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"^Pss: +(\d+)", sizes, re.M)))
            for children in folder.glob("task/*/children"):
                pids += children.read_text().split()
    return total / 1024


@contextmanager
def sampled(pid: int, seconds: float, figures: dict[str, float]) -> Iterator[None]:
    """Looks every so many seconds, if any, and puts the most in `figures`."""
    ended = Event()

    def sample() -> None:
        while seconds and not ended.wait(seconds):
            size = max(proportional_mib(pid), figures.get("proportional_mib", 0))
            figures["proportional_mib"] = size

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        ended.set()
        sampler.join()
