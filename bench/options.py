"""The command line."""

import argparse
import os
from collections.abc import Callable, Collection
from pathlib import Path

from .images import TARGET
from .studies import QUICK_STUDIES, SLOW, STUDIES
from .variants import GRAMINE, POLICIES, RUNSC
from .workloads import workloads


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                choices = ", ".join(known)
                raise argparse.ArgumentTypeError(f"`{name}` is not one of {choices}")
        return text.split(",")

    return names


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Measures the memory policies and the store on the emulator.",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="smaller sizes, fewer studies, one round")
    lists = {
        "workloads": list(workloads("full")),
        "policies": [each.name for each in (*POLICIES, RUNSC, GRAMINE)],
    }
    for name, known in lists.items():
        add(f"--{name}", type=some_of(known), help=", ".join(known))
    add("--studies", type=some_of(STUDIES), help=", ".join(STUDIES))
    add("--repetitions", type=positive, help="rounds (default: each study's own)")
    add("--timeout", type=positive, default=600, help="seconds for one run")
    add("--output", type=Path, default=TARGET / "bench", help="the results' folder")
    add(
        "--occlum",
        type=Path,
        default=os.environ.get("OCCLUM", TARGET / "release/occlum"),
        help="the command to measure",
    )
    add("--report", type=Path, help="run nothing, and report on this results.json")
    options = parser.parse_args()
    for name, known in lists.items():
        usual = [each for each in known if not (options.quick and each in SLOW)]
        setattr(options, name, getattr(options, name) or usual)
    options.size = "quick" if options.quick else "full"
    options.studies = options.studies or (QUICK_STUDIES if options.quick else STUDIES)
    options.repetitions = options.repetitions or (1 if options.quick else None)
    options.occlum = options.occlum.resolve()
    if not options.report and not options.occlum.is_file():
        parser.error(f"{options.occlum} is missing; run `make`, or give --occlum")
    return options
