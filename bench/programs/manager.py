"""Times calls to a multiprocessing.Manager, whose server is a forked child."""

import multiprocessing
import sys
import time

count = int(sys.argv[1])
with multiprocessing.Manager() as manager:
    squares = manager.dict()
    start = time.perf_counter_ns()
    for number in range(count):
        squares[number] = number * number
    elapsed = time.perf_counter_ns() - start
    print(f"ns_per_operation {elapsed / count:.1f}", file=sys.stderr)
    print(sum(squares.values()))
