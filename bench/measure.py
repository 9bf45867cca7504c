"""One run of one workload under one variant."""

import json
import os
import re
import secrets
import shlex
import shutil
import socket
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

from . import gramine, processes
from .images import FILES, Instance
from .services import Server
from .variants import GRAMINE_EDMM, NATIVE, RUNSC, Variant
from .workloads import Workload

MIB = 1 << 20
# How often a native run's size is read. A server's is read seldom, since that slows it.
SERVER_SAMPLE_SECONDS = 0.5
SAMPLE_SECONDS = 0.01


def reason_not_to_run(workload: Workload, variant: Variant) -> str | None:
    if variant == RUNSC and not shutil.which("runsc"):
        return "runsc is not installed"
    if variant.policy == "gramine" and not shutil.which("gramine-sgx"):
        return "gramine-sgx is not installed"
    return workload.excluded.get(variant.name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def launcher(instance: Instance, workload: Workload, variant: Variant) -> list[str]:
    """Builds the enclave, if there is one, and gives the words before the program."""
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    if variant == NATIVE and workload.service:
        return one_core if workload.forks else []
    if variant == NATIVE:
        # A child of this process would inherit its peak RSS; a child of `time` does not.
        return ["/usr/bin/time", "--format=%M", "--output=rss.txt"]
    if variant == RUNSC:
        network = "host" if workload.client else "none"
        runsc = str(shutil.which("runsc"))
        return [runsc, "--rootless", f"--network={network}", "do"]
    if variant.policy == "gramine":
        program = shlex.split(workload.command)[0]
        edmm = variant == GRAMINE_EDMM
        return gramine.launcher(instance, program, edmm, workload.pool_mib)
    instance.build(variant.resource_limits(workload.pool_mib))
    words = [instance.occlum, "run", "--stats=stats.json"]
    words.append(f"--host-read={variant.host_read}")
    if variant.timed:
        words.append("--timed")
    if variant.assumed_cost_factor != 1:
        costs = json.dumps({"version": 1, **variant.costs()})
        (instance.folder / "costs.json").write_text(costs)
        words.append("--costs=costs.json")
    if variant.one_core:
        words[:0] = one_core
    return words


def enclave_figures(file: Path) -> dict[str, float]:
    stats = json.loads(file.read_text())
    copied = ("load_seconds", "run_seconds", "app_stall_seconds", "app_exits")
    parts = ("machine_stall_seconds", "libos_stall_seconds", "background_exits")
    overheads = ("emulator_overhead_seconds", "load_emulator_overhead_seconds")
    return {key: stats[key] for key in (*copied, *parts, *overheads)} | {
        **{f"exits/{name}": it for name, it in stats["app_exits_by_cause"].items()},
        **{f"calls/{name}": it for name, it in stats["host_calls"].items()},
        **{f"locks/{name}": it for name, it in stats["libos"]["locks"].items()},
        "load_plus_stall_seconds": stats["load_seconds"] + stats["app_stall_seconds"],
        "stall_percent": 100 * stats["app_stall_seconds"] / stats["run_seconds"],
        "peak_mib": stats["epc_peak_bytes"] / MIB,
        "final_mib": stats["epc_final_bytes"] / MIB,
    }


def printed_figures(file: Path) -> dict[str, float]:
    """The lines `NAME NUMBER` that the benchmark's own programs write."""
    text = file.read_text(errors="replace")
    found = re.findall(r"^([a-z]+_[a-z_]+) (\d+\.\d)$", text, re.MULTILINE)
    return {name: float(value) for name, value in found}


def measure_service(
    instance: Instance, workload: Workload, variant: Variant, timeout: float
) -> dict[str, float]:
    prefix = launcher(instance, workload, variant)
    if workload.is_unprivileged and (variant != NATIVE or os.geteuid() == 0):
        prefix += [
            "/usr/bin/setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ]
    port, second_port, password = free_port(), free_port(), secrets.token_hex()

    def client(process: Popen[bytes]) -> dict[str, float]:
        assert workload.service
        return workload.service(Server(port, process, password))

    # Another user may have to reach these, so they are not in the instance.
    with TemporaryDirectory(prefix="bellows-bench-") as data:
        os.chmod(data, 0o1777)
        files = shutil.copytree(instance.files, f"{data}/files")
        paths = {"files": shlex.quote(files), "data": shlex.quote(data)}
        if variant != NATIVE:
            paths = {"files": "/bench", "data": "/tmp"}

        def words(line: str) -> list[str]:
            return prefix + shlex.split(
                line.format(
                    port=port, second_port=second_port, password=password, **paths
                )
            )

        if workload.preparation:
            processes.run(
                {"program": words(workload.preparation)}, instance.folder, timeout
            )
        interval = SERVER_SAMPLE_SECONDS if variant == NATIVE else 0
        figures = processes.serve(
            words(workload.command), instance.folder, timeout, client, interval
        )
    size = figures.pop("proportional_mib", None)
    if variant != NATIVE:
        return figures | enclave_figures(instance.folder / "stats.json")
    return figures | ({"peak_mib": size} if size else {})


def measure(
    instance: Instance, workload: Workload, variant: Variant, timeout: float
) -> tuple[bytes, dict[str, float]]:
    """The output to compare with the native one, and the figures."""
    folder = instance.folder
    is_gramine = variant.policy == "gramine"
    on_host = is_gramine or variant in (NATIVE, RUNSC)
    instance.forget_files()
    if workload.service:
        # Its client checks the answers.
        return b"", measure_service(instance, workload, variant, timeout)
    prefix = launcher(instance, workload, variant)
    command, client = workload.command, {}
    if workload.client:
        port, password = str(free_port()), secrets.token_hex()
        command = command.format(port=port, password=password)
        ycsb = str(instance.files / "ycsb")
        client["client"] = [ycsb, port, password, *workload.client.split()]
    files = shlex.quote(str(instance.files)) if on_host else "/bench"

    def run(line: str, beside: dict[str, list[str]]) -> dict[str, float]:
        # Gramine's manifest names the program.
        program = prefix + shlex.split(line.replace(FILES, files))[is_gramine:]
        interval = SAMPLE_SECONDS if variant == NATIVE and workload.is_sampled else 0
        times = processes.run({"program": program, **beside}, folder, timeout, interval)
        return times["program"] | printed_figures(folder / "program.err")

    figures: dict[str, float] = {}
    if workload.yardstick and variant == NATIVE:
        figures |= run(workload.yardstick, {})
    if workload.preparation:
        # Otherwise the disk would still be busy with the run before.
        os.sync()
        figures |= run(workload.preparation, {})
    figures |= run(command, client)

    if is_gramine:
        figures |= gramine.figures(folder, figures["wall_seconds"])
    elif on_host:
        figures["run_seconds"] = figures["wall_seconds"]
    else:
        figures |= enclave_figures(folder / "stats.json")
    if variant == NATIVE:
        largest = int((folder / "rss.txt").read_text()) / 1024
        figures["peak_mib"] = figures.pop("proportional_mib", largest)
    if "first_change_ns" in figures:
        opening = figures.get("load_seconds", 0) + figures["first_change_ns"] / 1e9
        figures["open_ms"] = 1000 * opening
    return (folder / ("client.out" if client else "program.out")).read_bytes(), figures
