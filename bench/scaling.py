"""A model of memory's growth on many cores, from counts of shared locks.

A lock that is held for a time at each page caps the enclave at one page in that time,
however many threads there are. docs/performance.md states the assumptions.
"""

from collections.abc import Callable

# The driver holds its mutex for at least an EAUG.
DRIVER_NS = 8.3 / 2.7 * 1000
# How long each acquisition is assumed to keep others out, with its cache misses.
HOLD_NS = {"regions": 10_000, "lanes": 500, "lists": 500, "heap": 500, "buffers": 500}
# The shards that 64 threads are assumed to spread evenly over.
SHARDS = {"lists": 16, "heap": 16, "buffers": 16}


def serial_ns(acquisitions: Callable[[str], float]) -> dict[str, float]:
    """For how long one operation takes each lock, or each shard of it, on average."""
    return {
        lock: acquisitions(lock) * hold / SHARDS.get(lock, 1)
        for lock, hold in HOLD_NS.items()
    }
