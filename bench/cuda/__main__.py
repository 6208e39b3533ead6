"""Makes the models, checks the answers, times Strop on CUDA beside torch.compile, and prints tables.

It takes the first card that CUDA_VISIBLE_DEVICES leaves, and needs that card and the processors idle.
"""

import argparse
import dataclasses
import json
import multiprocessing.forkserver
import os
import sys
import tempfile
import time
from pathlib import Path

from bench import machine
from bench.arguments import count, model_name
from bench.engines import ENVIRONMENT
from bench.processes import progress

from .report import Report, from_json, markdown, summary
from .suite import PRECISIONS, SUITE, Row


def row(text: str) -> Row:
    model, _, batch = text.partition(":")
    return Row(model_name(model), count(batch or "1"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    option = parser.add_argument
    rows = " ".join(map(str, SUITE))
    option(
        "--models", nargs="+", type=row, default=SUITE, metavar="NAME[@HxW][:BATCH]", help=f"default: {rows}"
    )
    option("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    option(
        "--alone",
        nargs="*",
        type=row,
        metavar="MODEL",
        help="those with compile time and memory; default: all",
    )
    option("--rounds", type=count, default=10, help="default: 10")
    option("--runs", type=count, default=200, help="in all rounds together; default: 200")
    option("--jobs", type=count, help="how many are prepared at once; default: one for each core that fits")
    option("--patience", type=count, default=300, metavar="SECONDS", help="with any one step; default: 300")
    option("--models-dir", type=Path, help="keeps the models' files; default: a temporary folder")
    option("--json", type=Path, metavar="FILE", help="written after every result")
    option("--tables-of", nargs="+", type=Path, metavar="FILE", help="only print the tables of earlier runs")
    return parser.parse_args()


def run(arguments: argparse.Namespace, folder: Path) -> Report:
    start = time.perf_counter()
    # PyTorch is imported once, in a server from which the workers fork. The usual check for CUDA would start
    # the driver there, which no fork survives.
    os.environ.update(ENVIRONMENT, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    multiprocessing.set_forkserver_preload(["bench.cuda.engines"])
    multiprocessing.forkserver.ensure_running()
    import torch

    from .measure import Method, measure

    if not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no CUDA device. It needs NVIDIA's driver, and a build of it for CUDA.")
    report = Report(machine.describe(["torch", "torchvision", "transformers"]))
    method = Method(arguments.rounds, arguments.runs, arguments.patience, arguments.jobs)
    rows = list(dict.fromkeys(arguments.models))
    alone = rows if arguments.alone is None else arguments.alone
    folder.mkdir(parents=True, exist_ok=True)
    for result in measure(rows, arguments.precisions, alone, method, folder, report):
        report.results.append(result)
        progress(f"{time.perf_counter() - start:.0f} s: {summary(result)}")
        if arguments.json:
            arguments.json.write_text(json.dumps(dataclasses.asdict(report)) + "\n")
    return report


def main() -> None:
    arguments = parse_arguments()
    if arguments.tables_of:
        report = from_json([json.loads(file.read_text()) for file in arguments.tables_of])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            report = run(arguments, arguments.models_dir or Path(scratch))
    print(markdown(report))
    if not report.passed:
        sys.exit("error: Strop failed, or gave a wrong answer, in some of the steps.")


if __name__ == "__main__":
    main()
