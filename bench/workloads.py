"""The workloads, at full size and at the size of a quick run."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from . import images, services
from .images import DATA, FILES, POSTGRES, Image

Size = Literal["full", "quick"]

YCSB = tuple(f"ycsb-{mix}" for mix in "abcdef")
# The three programs that the paper measured.
PAPER = ("gcbench", "r", *YCSB, "refill")
OTHERS = (
    *("java", "go", "scatter", "realloc", "mprotect"),
    *("threads-1", "threads-2", "threads-8", "python-start"),
)
SEQUENTIAL = ("sequential-1m", "sequential-4k")
STORAGE = (*SEQUENTIAL, "files-10k", "files-100k")
FORKS = (
    *("pipe-spawned", "pipe-1mb", "pipe-400mb", "manager"),
    *("fork-pause", "children-250", "children-1000", "start-true"),
)
SERVERS = (
    *("postgresql", "postgresql-idle", "nginx"),
    *("gunicorn", "gunicorn-preload", "redis-bgsave"),
)
THREADED = ("memcached", "etcd", "mariadb")
JOBS = ("make", "sklearn", "onnxruntime")
THREAD_COSTS = ("idle-threads", "one-idle-thread", "clock", "thread-start")
SERVICES = (*THREADED, "redis-one", *JOBS, *THREAD_COSTS)
MANY_THREADS = ("grow-64", "churn-64", "transfer-64")
IDLE_SECONDS = 5
IDLE_THREADS = 2000


@dataclass(frozen=True)
class Workload:
    image: Image
    command: str
    # All the memory of `static`, and the pool that cache limits are a share of.
    pool_mib: int = 512
    # The arguments of the YCSB client, if the command is a server.
    client: str = ""
    # Variants that are reported as not run, with the reason.
    excluded: dict[str, str] = field(default_factory=dict)
    # A command that runs first, in an enclave of its own, and leaves files.
    preparation: str = ""
    # A command that adds its figures to each native run.
    yardstick: str = ""
    # What loads the command, if it is a server.
    service: services.Client | None = None
    # Whether that server works in forked processes. Natively it then gets one core.
    forks: bool = False
    # Whether its native size is that of all its processes, as a server's always is.
    is_sampled: bool = False
    # Whether the command refuses to run as root.
    is_unprivileged: bool = False


def workloads(size: Size) -> dict[str, Workload]:
    def sized(full: int, quick: int) -> int:
        return full if size == "full" else quick

    def memory(arguments: str) -> Workload:
        return Workload(images.MEMORY, f"{FILES}/memory {arguments}")

    def redis(mix: str, operations: int) -> Workload:
        return Workload(
            images.REDIS,
            "/usr/bin/redis-server --bind 127.0.0.1 --port {port} --dir ."
            " --requirepass {password} --save '' --loglevel warning",
            client=f"{mix} {sized(50_000, 10_000)} {operations}",
        )

    def sequential(call_kib: int) -> Workload:
        sizes = f"{call_kib} {sized(512, 64)}"
        return Workload(
            images.STORAGE,
            f"{FILES}/storage read {sizes}",
            preparation=f"{FILES}/storage write {sizes}",
            yardstick=f"{FILES}/cipher",
        )

    def many_files(count: int) -> Workload:
        return Workload(
            images.STORAGE,
            f"{FILES}/storage look-up {count} {sized(100_000, 20_000)}",
            preparation=f"{FILES}/storage make {count} 0",
        )

    def processes(arguments: str) -> Workload:
        return Workload(images.PROCESSES, f"{FILES}/processes {arguments}")

    def threads(arguments: str, is_sampled: bool = False) -> Workload:
        command = f"{FILES}/threads {arguments}"
        return Workload(images.THREADS, command, is_sampled=is_sampled)

    def python_job(image: Image, script: str) -> Workload:
        return Workload(image, f"/usr/bin/python3 {FILES}/{script}", is_sampled=True)

    def postgresql(client: services.Client) -> Workload:
        return Workload(
            images.POSTGRESQL,
            f"{POSTGRES}/bin/postgres -D {DATA}/db -k {DATA} -p {{port}} -h 127.0.0.1",
            preparation=f"{POSTGRES}/bin/initdb -D {DATA}/db --username=bench",
            service=client,
            forks=True,
            is_unprivileged=True,
        )

    def gunicorn(table_mib: int, flags: str) -> Workload:
        return Workload(
            images.PYTHON_SERVERS,
            f"/usr/bin/env TABLE_MIB={table_mib} /usr/bin/gunicorn --workers 2 {flags}"
            f" --bind 127.0.0.1:{{port}} --pythonpath {FILES} webapp",
            service=partial(services.wrk, seconds),
            forks=True,
        )

    seconds = sized(5, 2)
    client_url, peer_url = "http://127.0.0.1:{port}", "http://127.0.0.1:{second_port}"
    too_sparse = {"static": "cannot run: it would add over 8 GiB before start"}
    if size == "quick":
        too_sparse["retain"] = "too slow for a quick run: it commits all 8 GiB"
    operations = sized(250_000, 40_000)
    return {
        "gcbench": Workload(
            images.PYTHON, f"/usr/bin/python3 {FILES}/gcbench.py {sized(18, 16)}"
        ),
        "r": Workload(images.R, f"/usr/bin/Rscript {FILES}/rbench.R", 2048),
        # A scan fetches 50 records on average.
        **{
            name: redis(name[-1], operations // (50 if name == "ycsb-e" else 1))
            for name in YCSB
        },
        "ycsb-load": redis("a", 0),
        "refill": redis("refill", sized(3, 2)),
        # Left alone, the JVM sizes itself by the machine, and reserves gigabytes.
        "java": Workload(
            images.JAVA,
            f"{images.JDK}/bin/java -XX:+UseG1GC -Xms32m -Xmx256m -cp {FILES}"
            " -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=64m Trees",
            2048,
        ),
        "go": Workload(images.GO, f"{FILES}/trees", 2048),
        "scatter": Workload(
            images.MEMORY,
            f"{FILES}/memory scatter 8192 {sized(20_000, 4_000)}",
            excluded=too_sparse,
        ),
        "realloc": memory(f"grow {sized(64, 16)} {sized(4, 2)}"),
        "mprotect": memory(f"protect 16 {sized(20_000, 2_000)}"),
        **{
            f"threads-{count}": memory(f"threads {count} {sized(2_000, 200)}")
            for count in (1, 2, 8)
        },
        "python-start": Workload(images.PYTHON, "/usr/bin/python3 -c pass", 2048),
        "shrink": memory("shrink 1024 4"),
        "small-bursts": memory("bursts 12 800"),
        "quick-bursts": memory("bursts 64 300"),
        "no-idle": memory("fill 1 0"),
        "idle": memory(f"fill 1 {IDLE_SECONDS}"),
        "mappings-1k": memory("mappings 1000 50000"),
        "mappings-50k": memory("mappings 50000 50000"),
        "fill-400mb": memory("fill 400 0"),
        "fill-4gb": memory("fill 4096 0"),
        "pipe-spawned": processes("spawned 1 20000"),
        "pipe-1mb": processes("forked 1 20000"),
        "pipe-400mb": processes("forked 400 20000"),
        "manager": Workload(
            images.PYTHON_SERVERS, f"/usr/bin/python3 {FILES}/manager.py 1000"
        ),
        "fork-pause": processes("pauses 400 20"),
        "children-250": processes("children 250 1"),
        "children-1000": processes("children 1000 1"),
        "start-true": processes("starts 5 500"),
        "postgresql": postgresql(partial(services.pgbench, seconds)),
        "postgresql-idle": postgresql(partial(services.idle_connections, 50)),
        "nginx": Workload(
            images.NGINX,
            f"/bin/sh -c 'sed s/PORT/{{port}}/ {FILES}/nginx.conf >{DATA}/nginx.conf &&"
            f" exec /usr/sbin/nginx -p {DATA} -c nginx.conf -e stderr'",
            service=partial(services.wrk, seconds),
            forks=True,
            is_unprivileged=True,
        ),
        "gunicorn": gunicorn(1, ""),
        "gunicorn-preload": gunicorn(100, "--preload"),
        "redis-bgsave": Workload(
            images.REDIS,
            f"/usr/bin/redis-server --bind 127.0.0.1 --port {{port}} --dir {DATA}"
            " --requirepass {password} --save ''",
            service=partial(services.background_save, sized(400_000, 100_000)),
            forks=True,
        ),
        "memcached": Workload(
            images.MEMCACHED,
            "/usr/bin/memcached --listen=127.0.0.1 --port={port}",
            service=partial(services.memcaslap, seconds),
            is_unprivileged=True,
        ),
        "etcd": Workload(
            images.ETCD,
            f"/usr/bin/etcd --data-dir={DATA}/db --initial-cluster=default={peer_url}"
            f" --listen-client-urls={client_url} --advertise-client-urls={client_url}"
            f" --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}",
            service=partial(services.etcd_puts, seconds),
        ),
        "mariadb": Workload(
            images.MARIADB,
            f"/usr/sbin/mariadbd --no-defaults --datadir={DATA}/db"
            f" --socket={DATA}/socket --bind-address=127.0.0.1 --port={{port}}",
            preparation=f"/usr/bin/mariadb-install-db --no-defaults --datadir={DATA}/db"
            " --auth-root-authentication-method=normal --skip-test-db",
            service=partial(services.mariadb_selects, seconds),
            is_unprivileged=True,
        ),
        "redis-one": Workload(
            images.REDIS,
            f"/usr/bin/redis-server --bind 127.0.0.1 --port {{port}} --dir {DATA}"
            " --requirepass {password}",
            service=partial(services.one_redis_client, sized(50_000, 10_000)),
        ),
        "make": Workload(
            images.GCC,
            f"/usr/bin/make --silent -j2 --directory={FILES} --file=objects.mk",
            is_sampled=True,
        ),
        "sklearn": python_job(images.SKLEARN, "classify.py"),
        "onnxruntime": python_job(images.ONNXRUNTIME, "embed.py"),
        "idle-threads": threads(f"idle {IDLE_THREADS} 1", is_sampled=True),
        "one-idle-thread": threads("idle 1 1", is_sampled=True),
        "clock": threads("clock 1000 10000000"),
        "thread-start": threads("starts 100 10000"),
        "grow-64": threads("grow 64 16"),
        "churn-64": threads("churn 64 1000"),
        "transfer-64": threads("transfer 64 20000"),
        "sequential-1m": sequential(1024),
        "sequential-4k": sequential(4),
        "files-10k": many_files(10_000),
        "files-100k": many_files(100_000),
    }
