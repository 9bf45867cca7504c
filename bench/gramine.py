"""Runs a workload in the installed Gramine, on the emulator's library."""

import json
import shutil
import sysconfig
from pathlib import Path

from .images import Failure, Instance, call

MIB = 1 << 20
LIBRARIES = sysconfig.get_config_var("MULTIARCH")
# With EDMM the size is only addresses.
EDMM_SIZE_MIB = 16 << 10
# Gramine's glibc covers the host's, since scripts set library paths of their own.
# The host's files are not hashed, which spares Gramine work that Bellows does.
# Gramine refuses AMD's layout of the AVX-512 state.
MANIFEST = """
libos.entrypoint = {program}
loader.insecure__use_cmdline_argv = true
loader.env.LD_LIBRARY_PATH = "/usr/lib/{libraries}"
loader.env.PATH = "/usr/bin:/bin"
fs.root.uri = "file:/"
fs.mounts = [
{{% for file in gramine.runtimedir().glob("*.so*") %}}
  {{ path = "/usr/lib/{libraries}/{{{{ file.name }}}}", uri = "file:{{{{ file }}}}" }},
{{% endfor %}}
]
sys.stack.size = "8M"
sgx.debug = true
sgx.use_exinfo = true
sgx.cpu_features.avx512 = "disabled"
sgx.edmm_enable = {edmm}
sgx.enclave_size = "{size}M"
sgx.max_threads = {threads}
sgx.allowed_files = ["file:/"]
"""


def launcher(instance: Instance, program: str, edmm: bool, pool_mib: int) -> list[str]:
    """Signs an enclave for `program`, and gives the words before its arguments."""
    folder = instance.folder
    library = Path(instance.occlum).parent / "libsgxemu.so"
    if not library.exists():
        library = Path(instance.occlum).parent.parent / "lib/libsgxemu.so"
    if not library.exists():
        raise Failure(f"no libsgxemu.so is beside {instance.occlum}; run `make`")
    (folder / "app.template").write_text(
        MANIFEST.format(
            program=json.dumps(program),
            libraries=LIBRARIES,
            edmm=json.dumps(edmm),
            size=EDMM_SIZE_MIB if edmm else 1 << (pool_mib - 1).bit_length(),
            threads=4 if edmm else 32,
        )
    )
    if not (folder / "gramine.pem").exists():
        call(folder, "gramine-sgx-gen-private-key", "gramine.pem")
    call(folder, "gramine-manifest", "app.template", "app.manifest")
    signing = "--key=gramine.pem --manifest=app.manifest --output=app.manifest.sgx"
    call(folder, "gramine-sgx-sign", *signing.split())
    shutil.rmtree(folder / "counts", ignore_errors=True)
    (folder / "counts").mkdir()
    variables = [f"LD_PRELOAD={library}", "SGXEMU_TIMED=1", "SGXEMU_STATS=counts"]
    return ["env", *variables, str(shutil.which("gramine-sgx")), "app"]


def figures(folder: Path, wall_seconds: float) -> dict[str, float]:
    """Sums over Gramine's enclaves, of which each process has one."""
    files = (json.loads(file.read_text()) for file in (folder / "counts").iterdir())
    enclaves = [enclave for file in files for enclave in file["enclaves"]]
    if not enclaves:
        raise Failure("Gramine left no counts")

    def total(key: str) -> float:
        return float(sum(enclave[key] for enclave in enclaves))

    load = total("load_seconds")
    stall = total("app_stall_seconds") + total("app_driver_wait_seconds")
    return {
        "load_seconds": load,
        "run_seconds": wall_seconds - load,
        "app_stall_seconds": stall,
        "machine_stall_seconds": stall,
        "app_exits": total("app_exits"),
        "emulator_overhead_seconds": total("emulator_overhead_seconds"),
        "load_plus_stall_seconds": load + stall,
        "stall_percent": 100 * stall / (wall_seconds - load),
        "peak_mib": max(enclave["epc_peak_bytes"] for enclave in enclaves) / MIB,
    }
