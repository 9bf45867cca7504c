"""The clients of the servers. Each loads its server and gives figures."""

import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import harmonic_mean

from . import sizes
from .images import POSTGRES, ROOT, Failure

Figures = dict[str, float]
PATIENCE_SECONDS = 120
# The connections of a threaded server's client, where that has no usual number.
CLIENTS = 8


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]
    password: str

    def proportional_mib(self) -> float:
        """The proportional set size of all its processes."""
        return sizes.proportional_mib(self.process.pid)

    def await_answer(self, ask: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                ask()
                return
            except (Failure, OSError):
                if time.monotonic() > deadline or self.process.poll() is not None:
                    raise
                time.sleep(0.1)


Client = Callable[[Server], Figures]


def output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} did not end") from None
    if done.returncode:
        raise Failure(f"{command[0]} failed: {done.stderr.strip()[:200]}")
    return done.stdout


def number_after(label: str, text: str) -> float:
    if found := re.search(rf"^\s*{label}\s*([\d.]+)", text, re.MULTILINE):
        return float(found[1])
    raise Failure(f"`{label}` is missing from: {text[:200]}")


def postgres_tool(name: str, server: Server, *arguments: str) -> list[str]:
    address = f"host=127.0.0.1 port={server.port} user=bench dbname=postgres"
    return [f"{POSTGRES}/bin/{name}", *arguments, address]


def pgbench(seconds: int, server: Server) -> Figures:
    server.await_answer(
        lambda: output(*postgres_tool("pg_isready", server, "--dbname"))
    )
    output(*postgres_tool("pgbench", server, "--initialize", "--scale=8"))
    figures = {}
    for mix, script in (("select", "select-only"), ("mixed", "tpcb-like")):
        for name, clients in (("one", 1), ("eight", 8)):
            flags = (f"--builtin={script}", f"--client={clients}", f"--time={seconds}")
            report = output(*postgres_tool("pgbench", server, *flags))
            figures[f"{mix}_{name}_per_second"] = number_after("tps =", report)
    return figures


@contextmanager
def connection(server: Server) -> Iterator[None]:
    command = postgres_tool("psql", server, "--no-psqlrc", "--tuples-only", "-A")
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as psql:
        assert psql.stdin and psql.stdout
        print("select 1;", file=psql.stdin, flush=True)
        if psql.stdout.readline() != "1\n":
            raise Failure("a connection got no answer")
        yield


def idle_connections(count: int, server: Server) -> Figures:
    server.await_answer(
        lambda: output(*postgres_tool("pg_isready", server, "--dbname"))
    )
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(connection(server))
        return {"proportional_mib": server.proportional_mib()}


def wrk(seconds: int, server: Server) -> Figures:
    def get() -> None:
        with socket.create_connection(("127.0.0.1", server.port)) as peer:
            peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if b" 200 " not in peer.makefile("rb").read():
                raise Failure("the server gave no page")

    server.await_answer(get)
    report = output("wrk", f"--duration={seconds}", f"http://127.0.0.1:{server.port}/")
    if "Non-2xx" in report or "Socket errors" in report:
        raise Failure(f"requests failed: {report}")
    return {"requests_per_second": number_after("Requests/sec:", report)}


def background_save(keys: int, server: Server) -> Figures:
    address = ("-p", str(server.port), "-a", server.password)

    def ask(*command: str) -> str:
        return output("redis-cli", *address, "-e", *command)

    server.await_answer(lambda: ask("ping"))
    amounts = ("-n", str(keys), "-r", str(100 * keys), "-d", "1000", "-P", "64")
    output("redis-benchmark", *address, "-t", "set", *amounts)
    ask("bgsave")
    peak = server.proportional_mib()
    while number_after("rdb_bgsave_in_progress:", report := ask("info")):
        peak = max(peak, server.proportional_mib())
        time.sleep(0.05)
    if "rdb_last_bgsave_status:ok" not in report:
        raise Failure("the save failed")
    pause = number_after("latest_fork_usec:", report) / 1000
    return {"proportional_mib": peak, "pause_ms": pause}


def one_redis_client(requests: int, server: Server) -> Figures:
    address = ("-p", str(server.port), "-a", server.password)
    server.await_answer(lambda: output("redis-cli", *address, "-e", "ping"))
    flags = ("-c", "1", "-n", str(requests), "-t", "set,get", "--csv")
    report = output("redis-benchmark", *address, *flags)
    rates = [number_after(f'"{name}","', report) for name in ("SET", "GET")]
    return {"requests_per_second": harmonic_mean(rates)}


def memcaslap(seconds: int, server: Server) -> Figures:
    address = ("127.0.0.1", server.port)
    server.await_answer(lambda: socket.create_connection(address).close())
    flags = (f"--servers=127.0.0.1:{server.port}", f"--time={seconds}s", "--verify=1")
    report = output("memcaslap", *flags)
    if number_after("verify_failed:", report) or "ERROR" in report:
        raise Failure(f"requests failed: {report[:200]}")
    return {"requests_per_second": number_after("Run time: .* TPS:", report)}


def etcd_puts(seconds: int, server: Server) -> Figures:
    body = ("-p", f"{ROOT}/bench/programs/put.json", "-T", "application/json")
    url = f"http://127.0.0.1:{server.port}/v3/kv/put"

    def put(*flags: str) -> str:
        report = output("ab", "-k", "-l", *flags, *body, url)
        if "Non-2xx" in report or number_after("Failed requests:", report):
            raise Failure(f"requests failed: {report}")
        return report

    server.await_answer(put)
    report = put("-c", str(CLIENTS), "-t", str(seconds), "-n", "10000000")
    return {"requests_per_second": number_after("Requests per second:", report)}


def mariadb_selects(seconds: int, server: Server) -> Figures:
    login = ("--host=127.0.0.1", f"--port={server.port}", "--user=root")
    create = "--execute=create database sbtest"
    server.await_answer(lambda: output("mariadb", "--no-defaults", *login, create))
    test = ("sysbench", "oltp_point_select", *(f"--mysql{it[1:]}" for it in login))
    output(*test, "prepare")
    report = output(*test, f"--threads={CLIENTS}", f"--time={seconds}", "run")
    return {"requests_per_second": number_after(r"queries: +\d+ +\(", report)}
