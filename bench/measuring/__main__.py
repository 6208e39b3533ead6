"""Sets what `strop bench` and `strop profile` report against measurements of its own, and prints tables."""

import argparse
import os
import tempfile
from pathlib import Path

from bench import cases, machine
from bench.arguments import count, model_name
from bench.engines import ENVIRONMENT

from .ceilings import check_ceilings
from .profiles import check_cost, check_rows
from .timings import check_stopwatch, check_verdicts

PARTS = ("stopwatch", "rows", "ceilings", "verdicts", "cost")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.measuring", description=__doc__)
    option = parser.add_argument
    option("--only", nargs="+", choices=PARTS, default=PARTS)
    option("--devices", nargs="+", default=["cpu"], metavar="DEVICE", help="default: cpu")
    option("--models", nargs="+", type=model_name, default=cases.SUITE, metavar="NAME[@HxW]")
    option("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="of the CPU; default: 1 2")
    option("--precision", default="f32", choices=("f32", "tf32", "f16"))
    option("--comparisons", type=count, default=100, help="of each kind; default: 100")
    option("--seconds", type=float, default=0.25, help="for each side of a comparison; default: 0.25")
    option("--models-dir", type=Path, default=Path("build/models"))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    places = [
        {"device": device, "threads": threads, "precision": arguments.precision}
        for device in arguments.devices
        for threads in (arguments.threads if device == "cpu" else [None])
    ]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ.update(ENVIRONMENT, STROP_CACHE_DIR=f"{scratch}/cache")

        def suite() -> list[cases.Case]:
            return [cases.make_case(name, arguments.models_dir) for name in arguments.models]

        checks = {
            "stopwatch": lambda: check_stopwatch(suite(), places),
            "rows": lambda: check_rows(suite(), places),
            "ceilings": lambda: check_ceilings(places, scratch),
            "verdicts": lambda: check_verdicts(places, arguments.comparisons, arguments.seconds),
            "cost": lambda: check_cost(cases.make_case("resnet18", arguments.models_dir), arguments.threads),
        }
        print(machine.describe())
        for part in arguments.only:
            print(f"\n## {part}\n\n{checks[part]()}", flush=True)


if __name__ == "__main__":
    main()
