"""Makes the models, checks Strop's answers, times it beside its peers and prints Markdown tables."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import strop

from . import machine
from .arguments import count, model_name
from .engines import ENVIRONMENT
from .models import EXPORTERS, OTHERS
from .parts import PARTS, Parts
from .processes import progress
from .report import Report, markdown
from .workers import Workers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    option = parser.add_argument
    option(
        "--models",
        nargs="+",
        type=model_name,
        metavar="NAME[@HxW]",
        help="torchvision's classifiers, ssdlite, minilm and vit; by default, each part has its own",
    )
    option("--others", nargs="+", type=model_name, metavar="NAME[@HxW]", help="the models of that part")
    option("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="default: 1 2")
    option("--rounds", type=count, default=15, help="default: 15; publish no figure from fewer than 10")
    option("--exporter", choices=EXPORTERS, help="default: check the files of both, and time legacy's")
    option("--only", nargs="+", choices=PARTS, help="default: all, but with --models `others` needs --others")
    option("--no-tvm", action="store_true", help="leave out Apache TVM, which is slow to compile and run")
    option("--build-dir", type=Path, default=Path("build"), help="has lib/libstrop_runtime.so")
    option("--models-dir", type=Path, help="has EXPORTER[-dynamic]/NAME.onnx; default: models in --build-dir")
    option(
        "--json", nargs="?", const="-", metavar="FILE", help="print JSON instead, or also write it to FILE"
    )
    arguments = parser.parse_args()
    skips_others = arguments.models and not arguments.others
    arguments.only = arguments.only or [part for part in PARTS if part != "others" or not skips_others]
    arguments.others = arguments.others or OTHERS
    arguments.models_dir = arguments.models_dir or arguments.build_dir / "models"
    arguments.library = arguments.build_dir / "lib" / "libstrop_runtime.so"
    if "startup" in arguments.only and not arguments.library.exists():
        parser.error(f"{arguments.library} is missing. Run `make`, or name the build with --build-dir.")
    return arguments


def to_json(report: Report) -> str:
    return json.dumps(dataclasses.asdict(report), indent=2)


def measure(arguments: argparse.Namespace, scratch: Path) -> Report:
    report = Report(machine.describe(), arguments.exporter or EXPORTERS[0], arguments.rounds)
    with closing(Workers(report.left_out)) as workers:
        for name in (name for name in PARTS if name in arguments.only):
            start = time.monotonic()
            try:
                PARTS[name](Parts(arguments, scratch, report, workers))
            except KeyboardInterrupt:
                report.failures.append(f"`{name}` was interrupted")
                break
            finally:
                if arguments.json not in {None, "-"}:
                    Path(arguments.json).write_text(to_json(report) + "\n")
            progress(f"`{name}` took {time.monotonic() - start:.0f} s")
            if not all(answer.passed for answer in report.answers):
                break
    return report


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        # Untuned figures start from an empty cache.
        os.environ.update(ENVIRONMENT, STROP_CACHE_DIR=f"{scratch}/cache")
        try:
            report = measure(arguments, Path(scratch))
        except strop.Error as error:
            sys.exit(f"error: {error}")

    print(to_json(report) if arguments.json == "-" else markdown(report))
    if wrong := [answer for answer in report.answers if not answer.passed]:
        sys.exit(f"error: {len(wrong)} of the models gave wrong answers, so nothing was timed.")
    if report.failures:
        sys.exit(f"error: {len(report.failures)} of the measurements failed.")


if __name__ == "__main__":
    main()
