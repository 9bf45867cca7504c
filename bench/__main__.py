"""Runs the benchmark, and writes its results, plots and report."""

import argparse
import os
import platform
import sys
import time
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .images import Instance
from .options import parse
from .plots import draw
from .report import report
from .results import Results
from .schedule import interleave
from .studies import plan
from .workloads import workloads


def benchmark(options: argparse.Namespace, results: Results) -> None:
    chosen = plan(
        options.studies, options.workloads, options.policies, options.repetitions
    )
    if not chosen:
        sys.exit("bench: those studies have no such runs; see docs/benchmark.md")
    began = time.monotonic()
    results.setup |= {
        "date": time.strftime("%Y-%m-%d %H:%M %Z"),
        "machine": f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}",
        "load average before": f"{os.getloadavg()[0]:.1f}",
        "size": options.size,
        "rounds": str(options.repetitions or "each study's own"),
        "studies": ", ".join(options.studies),
    }
    with TemporaryDirectory(prefix="bellows-bench-") as parent:
        instance = cache(partial(Instance, options.occlum, parent=Path(parent)))
        for name, workload in workloads(options.size).items():
            if name not in chosen:
                continue
            for run in interleave(
                name,
                workload,
                partial(instance, workload.image),
                chosen[name],
                options.timeout,
            ):
                results.runs.append(run)
                elapsed = f"{time.monotonic() - began:.0f} s"
                results.setup["duration"] = elapsed
                progress = (elapsed.rjust(7), name, run.variant, run.outcome)
                print(*progress, run.reason, file=sys.stderr)


def main() -> int:
    options = parse()
    results = Results({})
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        if options.report:
            results = Results.load(options.report)
        else:
            benchmark(options, results)
    except KeyboardInterrupt:
        results.setup["interrupted"] = "yes"
    except (OSError, ValueError) as error:
        print(f"bench: {options.report or options.output}: {error}", file=sys.stderr)
        results.setup["interrupted"] = str(error)
    if not results.runs:
        return 1
    results.save(options.output / "results.json")
    text = report(results)
    (options.output / "report.md").write_text(text)
    print(text, end="", flush=True)
    draw(results, options.output)
    failed = any(run.outcome == "failed" for run in results.runs)
    return int(failed or "interrupted" in results.setup)


sys.exit(main())
