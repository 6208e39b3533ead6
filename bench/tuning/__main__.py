"""Measures what `strop tune` gains and costs, and prints tables. Each tuning begins with no records."""

import argparse
import os
from pathlib import Path

from bench import cases, machine
from bench.arguments import count, model_name
from bench.engines import ENVIRONMENT

from .checks import check_gains, check_link, check_recovery, check_search

PARTS = ("gains", "search", "recovery", "link")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.tuning", description=__doc__)
    option = parser.add_argument
    option("--only", nargs="+", choices=PARTS, default=PARTS)
    option("--device", default="cpu")
    option("--models", nargs="+", type=model_name, metavar="NAME[@HxW]")
    option("--threads", type=count, metavar="N", help="of the CPU; default: all")
    option("--precision", default="f32", choices=("f32", "tf32", "f16"))
    option("--budget", type=float, help="in seconds; default: 60 for the search, and otherwise 30")
    option("--models-dir", type=Path, default=Path("build/models"))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    os.environ.update(ENVIRONMENT)
    place = {"device": arguments.device, "threads": arguments.threads, "precision": arguments.precision}

    def suite(*names: str) -> list[cases.Case]:
        return [cases.make_case(name, arguments.models_dir) for name in arguments.models or names]

    checks = {
        "gains": lambda: check_gains(suite(*cases.SUITE), place, arguments.budget or 30),
        "search": lambda: check_search(suite("resnet18", "mobilenet_v2"), place, arguments.budget or 60),
        "recovery": lambda: check_recovery(suite("mobilenet_v2"), place, arguments.budget or 30),
        "link": lambda: check_link(suite("mobilenet_v2")[0], place),
    }
    print(machine.describe())
    for part in arguments.only:
        print(f"\n## {part}\n\n{checks[part]()}", flush=True)


if __name__ == "__main__":
    main()
