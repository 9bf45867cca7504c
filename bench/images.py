"""The enclave images that workloads run in, and how each becomes an instance."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
JDK = Path("/usr/lib/jvm/default-java").resolve()
POSTGRES = max(Path("/usr/lib/postgresql").glob("*"), default="/usr/lib/postgresql")
# In a command, these stand for the folder of the image's own files, and an empty one.
FILES = "{files}"
DATA = "{data}"


@dataclass(frozen=True)
class Image:
    name: str
    # What `occlum add` takes from the host.
    host_paths: tuple[str, ...]
    # Commands that make the image's own files, in their folder.
    steps: tuple[tuple[str, ...], ...]


def compile_c(name: str) -> tuple[str, ...]:
    flags = (ROOT / "test/programs/compile_flags.txt").read_text().split()
    source = f"{ROOT}/bench/programs/{name}.c"
    return ("cc", *flags, "-O2", "-static-pie", "-o", name, source, "-lm")


def tools(names: str) -> tuple[str, ...]:
    return tuple(f"/usr/bin/{name}" for name in names.split())


PYTHON = Image(
    "python",
    ("/usr/bin/python3", f"/usr/lib/{Path('/usr/bin/python3').resolve().name}"),
    (("cp", f"{ROOT}/demos/gcbench/gcbench.py", "."),),
)
R = Image(
    "r",
    ("/usr/bin/Rscript", "/usr/lib/R", "/usr/share/R", "/etc/R")
    + tuple(f"/bin/{tool}" for tool in ("bash", "sh", "uname", "sed", "rm", "which")),
    (("cp", f"{ROOT}/demos/r/rbench.R", "."),),
)
REDIS = Image("redis", ("/usr/bin/redis-server",), (compile_c("ycsb"),))
JAVA = Image(
    "java",
    (f"{JDK}/bin/java", f"{JDK}/lib", f"{JDK}/conf"),
    ((f"{JDK}/bin/javac", "-d", ".", f"{ROOT}/demos/java/Trees.java"),),
)
GO = Image("go", (), (("go", "build", "-o", "trees", f"{ROOT}/demos/go/main.go"),))
MEMORY = Image("memory", (), (compile_c("memory"),))
PROCESSES = Image("processes", ("/usr/bin/true",), (compile_c("processes"),))
PYTHON_SERVERS = Image(
    "python-servers",
    (*PYTHON.host_paths, "/usr/bin/env", "/usr/bin/gunicorn")
    + tuple(map(str, Path("/usr/lib/python3/dist-packages").glob("gunicorn*")))
    + ("/usr/lib/python3/dist-packages/pkg_resources",),
    tuple(
        ("cp", f"{ROOT}/bench/programs/{name}.py", ".")
        for name in ("manager", "webapp")
    ),
)
ACCOUNTS = ("/etc/passwd", "/etc/group", "/bin/sh", "/usr/bin/setpriv")
NGINX = Image(
    "nginx",
    (*ACCOUNTS, "/usr/sbin/nginx", "/usr/share/nginx/html", "/usr/bin/sed"),
    (("cp", f"{ROOT}/bench/programs/nginx.conf", "."),),
)
POSTGRESQL = Image(
    "postgresql",
    (*ACCOUNTS, "/usr/share/postgresql", "/usr/share/zoneinfo")
    + tuple(f"{POSTGRES}/bin/{name}" for name in ("initdb", "postgres"))
    + tuple(f"{POSTGRES}/lib/{name}.so" for name in ("plpgsql", "dict_snowball")),
    (),
)
MEMCACHED = Image("memcached", (*ACCOUNTS, "/usr/bin/memcached"), ())
ETCD = Image("etcd", ("/usr/bin/etcd",), ())
MARIADB = Image(
    "mariadb",
    (*ACCOUNTS, "/usr/sbin/mariadbd", "/usr/share/mysql", "/bin/bash")
    + tools("mariadb-install-db my_print_defaults resolveip env awk sed cat mkdir")
    + tools("chown chmod dirname expr hostname tr grep ls rm id uname find"),
    (),
)
GCC = Image(
    "gcc",
    tools("make cc gcc as mktemp sha256sum cat rm")
    + ("/bin/sh", "/usr/lib/gcc", "/usr/include"),
    (
        ("cp", "--recursive", f"{ROOT}/test/programs", "."),
        ("cp", f"{ROOT}/bench/programs/objects.mk", "."),
    ),
)
DIST_PACKAGES = Path("/usr/lib/python3/dist-packages")
SKLEARN = Image(
    "sklearn",
    (*PYTHON.host_paths, f"{DIST_PACKAGES}/threadpoolctl.py", "/usr/bin/lscpu")
    + tuple(f"{DIST_PACKAGES}/{name}" for name in "sklearn joblib numpy scipy".split())
    + tuple(f"{DIST_PACKAGES}/{name}" for name in ("pkg_resources", "decorator.py")),
    (("cp", f"{ROOT}/bench/programs/classify.py", "."),),
)
MODEL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
ONNXRUNTIME = Image(
    "onnxruntime",
    PYTHON.host_paths
    + tuple(
        f"/usr/lib/x86_64-linux-gnu/lib{name}" for name in ("stdc++.so.6", "dl.so.2")
    )
    + tuple(
        f"/usr/lib/x86_64-linux-gnu/lib{name}" for name in ("rt.so.1", "pthread.so.0")
    ),
    (
        ("cp", f"{ROOT}/bench/programs/embed.py", "."),
        (
            "/usr/bin/python3",
            "-m",
            "pip",
            "install",
            "--target=.",
            "--only-binary=:all:",
        )
        + ("--no-deps", "onnxruntime==1.32.0", "numpy==2.2.6"),
        ("curl", "--fail", "--location", "--output", "model.onnx", MODEL),
    ),
)
THREADS = Image("threads", (), (compile_c("threads"),))

# Those of the enclave, in tools/occlum/build.rs.
FEATURES = "-Ctarget-feature=+sse4.2,+popcnt,+aes,+pclmulqdq"
STORAGE = Image(
    "storage",
    (),
    (
        compile_c("storage"),
        ("env", f"RUSTFLAGS={FEATURES}", f"CARGO_TARGET_DIR={TARGET}/cipher", "cargo")
        + ("build", "--release", "--locked")
        + (f"--manifest-path={ROOT}/bench/cipher/Cargo.toml",),
        ("cp", f"{TARGET}/cipher/release/bellows-bench-cipher", "cipher"),
    ),
)


class Failure(Exception):
    """Why a run has no figures."""


def call(folder: Path, *command: str) -> None:
    environment = os.environ | {"SGX_MODE": "SIM", "CGO_ENABLED": "0"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise Failure(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


class Instance:
    """An instance of one image, which is built again for each run's settings."""

    def __init__(self, occlum: Path, image: Image, parent: Path) -> None:
        self.occlum = str(occlum)
        self.folder = parent / image.name
        self.files = self.folder / "image/bench"
        self.folder.mkdir(exist_ok=True)
        call(self.folder, self.occlum, "init")
        self.template = (self.folder / "Occlum.json").read_text()
        self.files.mkdir(exist_ok=True)
        for step in image.steps:
            call(self.files, *step)
        if image.host_paths:
            call(self.folder, self.occlum, "add", *image.host_paths)

    def forget_files(self) -> None:
        """Deletes what the last run wrote, in the enclave or natively."""
        (self.folder / "run/mount/__ROOT/store").unlink(missing_ok=True)
        if (self.folder / "data").exists():
            shutil.rmtree(self.folder / "data")

    def build(self, resource_limits: dict[str, object]) -> None:
        config = json.loads(self.template)
        config["resource_limits"] |= resource_limits
        config["entry_points"] = ["/"]
        (self.folder / "Occlum.json").write_text(json.dumps(config))
        call(self.folder, self.occlum, "build")
