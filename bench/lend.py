"""Programs under `occlum lend --timed`, beside their native runs. The timings are emulated.

Run `python3 -m bench.lend` after `make`. docs/lend.md gives the method.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .images import TARGET
from .options import positive
from .report import table

MIB = 1 << 20
OCCLUM = os.environ.get("OCCLUM", str(TARGET / "release/occlum"))
VALUE_BYTES = 1000
# What Redis 7 was seen to take for a key with such a value.
KEY_BYTES = 1090
DIGEST = """local hash = ''
for key = 0, ARGV[1] - 1 do hash = redis.sha1hex(hash .. redis.call('get', 'key:' .. key)) end
return hash"""


@dataclass(frozen=True)
class Run:
    """A program's output, and the seconds of each quarter of its growth."""

    output: str
    quarters: list[float]


Workload = Callable[[list[str], Path, int], Run]


def lend(folder: Path, *flags: str) -> list[str]:
    stats = str(folder / "stats.json")
    return ["env", "SGX_MODE=SIM", OCCLUM, "lend", "--timed", "--stats", stats, *flags]


def stats_in(folder: Path) -> dict[str, float]:
    stats: dict[str, float] = json.loads((folder / "stats.json").read_text())
    return stats


def compute(prefix: list[str], folder: Path, after: int) -> Run:
    command = [*prefix, str(folder / "lend"), "powers", str(4 * after)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return Run(done.stdout, [float(line) for line in done.stderr.split()])


def keys_in_a_quarter(after: int) -> int:
    return after * MIB // KEY_BYTES


def write_commands(folder: Path, after: int) -> None:
    values, count = random.Random(1), keys_in_a_quarter(after)
    for quarter in range(4):
        with (folder / f"quarter-{quarter}").open("wb") as file:
            for number in range(quarter * count, (quarter + 1) * count):
                words = (b"SET", b"key:%d" % number, values.randbytes(VALUE_BYTES))
                parts = (b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
                file.write(b"*3\r\n" + b"".join(parts))


def redis(prefix: list[str], folder: Path, after: int, *, piped: bool) -> Run:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    client, count = ["redis-cli", "-p", port], keys_in_a_quarter(after)
    command = [*prefix, "redis-server", "--bind", "127.0.0.1", "--port", port]
    run = partial(subprocess.run, capture_output=True, text=True, check=True)
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while (
                run([*client, "ping"], check=False).returncode and server.poll() is None
            ):
                time.sleep(0.01)
            quarters = []
            for quarter in range(4):
                began = time.monotonic()
                if piped:
                    with (folder / f"quarter-{quarter}").open("rb") as commands:
                        run([*client, "--pipe"], stdin=commands)
                else:
                    load = ["-n", str(count), "rpush", "list", "x" * VALUE_BYTES]
                    run(["redis-benchmark", "-p", port, *load])
                quarters.append(time.monotonic() - began)
            check = ["eval", DIGEST, "0", str(4 * count)] if piped else ["llen", "list"]
            output = run([*client, *check]).stdout
            run([*client, "shutdown", "nosave"])
        except BaseException:
            server.kill()
            raise
    return Run(output, quarters)


def spread(values: list[float], form: str) -> str:
    low, middle, high = (format(it(values), form) for it in (min, median, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def growth(
    name: str, workload: Workload, folder: Path, after: int, rounds: int
) -> list[str]:
    variants = [[], lend(folder, "--"), lend(folder, "--after", f"{after}MB", "--")]
    native, unmoved, moved, stats = [], [], [], []
    for turn in range(rounds):
        runs = {}
        for index in ((turn + step) % 3 for step in range(3)):
            runs[index] = workload(variants[index], folder, after)
            if index == 2:
                stats.append(stats_in(folder))
        if len({run.output for run in runs.values()}) != 1:
            sys.exit(f"bench.lend: the output of {name} differs from the native one")
        native.append(sum(runs[0].quarters))
        unmoved.append(sum(runs[1].quarters) / native[-1])
        moved.append(sum(runs[2].quarters[1:]) / sum(runs[0].quarters[1:]))
    if any(it["moves_in"] != 1 or it["epc_bytes"] < 2 * after * MIB for it in stats):
        sys.exit(f"bench.lend: {name} did not grow in the EPC: {stats}")
    sizes = ("ordinary_peak_bytes", "epc_peak_bytes")
    return [
        name,
        spread(native, ".2f"),
        spread(unmoved, ".2f"),
        spread(moved, ".2f"),
        *(spread([it[key] / MIB for it in stats], ".0f") for key in sizes),
    ]


def pause(folder: Path, data: int, rounds: int) -> list[str]:
    real, modelled, later = [], [], []
    for _ in range(rounds):
        command = [*lend(folder, "--"), str(folder / "lend"), "hold", str(data)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        ) as program:
            assert program.stdout is not None
            program.stdout.readline()
            subprocess.run([OCCLUM, "lend", "--borrow", str(program.pid)], check=True)
            later.append(float(program.communicate()[1]) * 1000)
        real.append(stats_in(folder)["pause_seconds"] * 1000)
        modelled.append(stats_in(folder)["modelled_pause_seconds"] * 1000)
    return [
        str(data),
        spread(modelled, ".2f"),
        spread(real, ".1f"),
        spread(later, ".0f"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.lend", description=__doc__)
    parser.add_argument("--after", type=positive, default=128, help="in MiB")
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument(
        "--data", type=positive, nargs="+", default=[100, 1024, 4096], help="in MiB"
    )
    options = parser.parse_args()
    workloads: dict[str, Workload] = {
        "Matrix powers, 2 threads": compute,
        "Redis, piped": partial(redis, piped=True),
        "Redis, 50 clients": partial(redis, piped=False),
    }
    with TemporaryDirectory(prefix="bellows-lend-") as name:
        folder, source = Path(name), Path(__file__).with_name("programs") / "lend.c"
        subprocess.run(
            ["cc", "-O3", "-pthread", "-o", folder / "lend", source], check=True
        )
        write_commands(folder, options.after)
        rows = [
            growth(*it, folder, options.after, options.rounds)
            for it in workloads.items()
        ]
        head = [
            "Program",
            "Native, s",
            "Unmoved, x native",
            "Moved, x native",
            "Ordinary, MiB",
            "EPC, MiB",
        ]
        print(
            table(
                f"Growing to 4 times --after {options.after}MB (emulated)", head, rows
            )
        )
        rows = [pause(folder, data, options.rounds) for data in options.data]
        head = [
            "Data, MiB",
            "Modelled pause, ms",
            "Real pause, ms",
            "Running all the code afterwards, ms",
        ]
        print(table("Moving in with 16 MiB of code (emulated)", head, rows))


if __name__ == "__main__":
    main()
