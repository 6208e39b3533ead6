"""Makes the models, checks Strop's answers, times it beside its peers and prints Markdown tables."""

import argparse
import dataclasses
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import strop

from . import machine
from .answers import check_answers
from .dynamic import measure_post_processing, measure_ranged_length
from .engines import ENVIRONMENT, OPTIONAL, installed_version
from .models import EXPORTERS, SUITE, ModelFile, make_missing
from .report import Report, markdown
from .scaling import measure_scaling
from .speed import measure_speed
from .startup import measure_memory, measure_startup, stripped_size

PARTS = ("answers", "speed", "startup", "dynamic", "scaling")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, found {text}")
    return int(text)


def model_name(text: str) -> str:
    if not re.fullmatch(r"\w+(@[1-9]\d*(x[1-9]\d*)?)?", text):
        raise argparse.ArgumentTypeError(f"expected NAME, NAME@SIZE or NAME@HEIGHTxWIDTH, found '{text}'")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    option = parser.add_argument
    option(
        "--models",
        nargs="+",
        type=model_name,
        default=SUITE,
        metavar="NAME[@HxW]",
        help="torchvision's classifiers; start-up is timed on the first",
    )
    option("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="default: 1 2")
    option("--rounds", type=count, default=15, help="default: 15; publish no figure from fewer than 10")
    option("--exporter", choices=EXPORTERS, help="default: check the files of both, and time legacy's")
    option("--only", nargs="+", choices=PARTS, default=PARTS)
    option("--no-tvm", action="store_true", help="leave out Apache TVM, which is slow to compile and run")
    option("--build-dir", type=Path, default=Path("build"), help="has lib/libstrop_runtime.so")
    option("--models-dir", type=Path, help="has EXPORTER[-dynamic]/NAME.onnx; default: models in --build-dir")
    option(
        "--json", nargs="?", const="-", metavar="FILE", help="print JSON instead, or also write it to FILE"
    )
    arguments = parser.parse_args()
    arguments.models_dir = arguments.models_dir or arguments.build_dir / "models"
    arguments.library = arguments.build_dir / "lib" / "libstrop_runtime.so"
    if "startup" in arguments.only and not arguments.library.exists():
        parser.error(f"{arguments.library} is missing. Run `make`, or name the build with --build-dir.")
    return arguments


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure(arguments: argparse.Namespace, scratch: Path) -> Report:
    folder, rounds = arguments.models_dir, arguments.rounds
    exporters = [arguments.exporter] if arguments.exporter else EXPORTERS
    timed = [ModelFile(name, exporters[0]) for name in arguments.models]
    report = Report(machine.describe(), exporters[0], rounds)

    if "answers" in arguments.only:
        forms = [(exporter, dynamic) for exporter in exporters for dynamic in (False, True)]
        checked = [ModelFile(name, *form) for name in arguments.models for form in forms]
        make_missing(checked, folder)
        for file in checked:
            progress(f"Checking {file.path(folder)}")
            report.answers.append(check_answers(file, folder, scratch))
        if not all(answer.passed for answer in report.answers):
            return report
    if {"speed", "startup"} & set(arguments.only):
        make_missing(timed, folder)

    if "speed" in arguments.only:
        with_tvm = not arguments.no_tvm and installed_version(OPTIONAL) is not None
        for threads in arguments.threads:
            report.ceiling_gflops[threads] = machine.measure_ceiling(threads, scratch)
            for file in timed:
                speed = measure_speed(file, folder, threads, rounds, with_tvm)
                progress(f"{file.name}, threads={threads}: speed-up {speed.speed_up.median:.2f}")
                report.speeds.append(speed)

    if "startup" in arguments.only:
        progress("Measuring start-up and memory")
        report.startups = [measure_startup(timed[0], folder, scratch, n, rounds) for n in arguments.threads]
        report.memory = [measure_memory(file, folder, scratch, max(arguments.threads)) for file in timed]
        report.runtime_library_bytes = stripped_size(arguments.library, scratch)

    if "dynamic" in arguments.only:
        progress("Measuring ranged sizes and post-processing")
        for threads in arguments.threads:
            report.comparisons += [
                *measure_ranged_length(threads, rounds),
                measure_post_processing(threads, rounds),
            ]

    if "scaling" in arguments.only:
        progress("Measuring how compiling scales")
        report.growths = measure_scaling(scratch, rounds)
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

    document = json.dumps(dataclasses.asdict(report), indent=2)
    print(document if arguments.json == "-" else markdown(report))
    if arguments.json not in {None, "-"}:
        Path(arguments.json).write_text(document + "\n")
    if wrong := [answer for answer in report.answers if not answer.passed]:
        sys.exit(f"error: {len(wrong)} of the models gave wrong answers, so nothing was timed.")


if __name__ == "__main__":
    main()
