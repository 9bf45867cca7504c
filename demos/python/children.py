"""Python, which is linked at a fixed address, starts shells, itself and copies of itself."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor


def triangle(count: int) -> int:
    return sum(range(count))


def main() -> None:
    print("system:", os.waitstatus_to_exitcode(os.system("exit 3")))
    reverse = [sys.executable, "-c", "print(input()[::-1])"]
    print(subprocess.run(reverse, input="olleh", capture_output=True, text=True).stdout)
    print(len(subprocess.check_output("seq 500000 | cat", shell=True)), "bytes")
    for pool in ThreadPoolExecutor(4), ProcessPoolExecutor(4):
        with pool:
            print(type(pool).__name__, sum(pool.map(triangle, range(0, 10**6, 10**5))))


main()
