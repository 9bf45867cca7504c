"""Runs a command, and its client if it has one, for a bounded time."""

import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .images import Failure
from .services import Figures
from .sizes import sampled

ENVIRONMENT = {"PATH": "/usr/bin:/bin"}


@contextmanager
def started(
    command: list[str], folder: Path, name: str
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that writes NAME.out and NAME.err, and ends with the block."""
    with (
        open(folder / f"{name}.out", "wb") as out,
        open(folder / f"{name}.err", "wb") as err,
    ):
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def last_words(folder: Path, name: str) -> str:
    streams = (folder / f"{name}.{stream}" for stream in ("err", "out"))
    return "".join(file.read_text(errors="replace")[:200] for file in streams)


def serve(
    command: list[str],
    folder: Path,
    timeout: float,
    client: Callable[[subprocess.Popen[bytes]], Figures],
    sample_seconds: float,
) -> Figures:
    """Runs a server, gives it to `client`, and then has it stop."""
    with started(command, folder, "program") as server:
        try:
            size: Figures = {}
            with sampled(server.pid, sample_seconds, size):
                figures = client(server)
            server.terminate()
            status = server.wait(timeout)
        except (Failure, OSError, subprocess.TimeoutExpired) as error:
            raise Failure(f"{error} {last_words(folder, 'program')}") from None
    # etcd ends by raising the signal again, once it has closed its files.
    if status not in (0, -signal.SIGTERM, 128 + signal.SIGTERM):
        said = last_words(folder, "program")
        raise Failure(f"the server ended with status {status}: {said}")
    return figures | {key: max(it, figures.get(key, 0)) for key, it in size.items()}


def run(
    commands: dict[str, list[str]],
    folder: Path,
    timeout: float,
    sample_seconds: float = 0,
) -> dict[str, dict[str, float]]:
    """Runs the commands at once, and gives each one's times. One failure ends all."""
    times: dict[str, Figures] = {name: {} for name in commands}
    with ExitStack() as stack:
        began = time.monotonic()
        running = {}
        for name, command in commands.items():
            process = stack.enter_context(started(command, folder, name))
            stack.enter_context(sampled(process.pid, sample_seconds, times[name]))
            # Unlike a wait with a timeout, which polls, this tells of the exit at once.
            descriptor = os.pidfd_open(process.pid)
            stack.callback(os.close, descriptor)
            running[descriptor] = (name, process)
        while running:
            left = max(0, began + timeout - time.monotonic())
            ended, _, _ = select.select(list(running), [], [], left)
            if not ended:
                raise Failure(f"no end after {timeout:g} s; --timeout allows more")
            name, process = running.pop(ended[0])
            cpu_before = children_cpu_seconds()
            if status := process.wait():
                said = last_words(folder, name)
                raise Failure(f"the {name} ended with status {status}: {said}")
            times[name] |= {
                "wall_seconds": time.monotonic() - began,
                "cpu_seconds": children_cpu_seconds() - cpu_before,
            }
    return times
