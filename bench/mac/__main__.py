"""Tests Strop on this Mac, times its CPU against each GPU and Core ML, and writes a report to send."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx

import strop
from bench import machine
from bench.arguments import count
from bench.cases import Case, Feeds, random_input
from bench.engines import ENVIRONMENT, REFERENCE
from bench.gpu.__main__ import attempt
from bench.gpu.engines import Engine, core_ml_engines
from bench.gpu.report import Report
from bench.gpu.speed import Method, measure_speed
from bench.processes import in_new_process, progress

from . import checks
from .report import MacReport, markdown

PARTS = ("speed", *checks.PARTS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.mac", description=__doc__)
    option = parser.add_argument
    option("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    option("--models", nargs="+", type=Path, metavar="FILE", help="ONNX files; default: the demo's ResNet-18")
    option("--report", type=Path, help="default: mac-report.md in --build-dir")
    option("--build-dir", type=Path, default=Path("build"))
    option("--rounds", type=count, default=10, help="default: 10; publish no figure from fewer")
    option("--runs", type=count, default=200, help="for the device's time; default: 200, or 2 seconds' worth")
    option("--patience", type=count, default=3600, metavar="SECONDS", help="with any one step; default: 3600")
    arguments = parser.parse_args()
    for path in arguments.models or []:
        if not path.is_file():
            parser.error(f"{path}: there is no such file")
    arguments.build_dir = arguments.build_dir.resolve()
    arguments.report = arguments.report or arguments.build_dir / "mac-report.md"
    return arguments


def printed_by(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, cwd=checks.ROOT, capture_output=True, text=True, check=False)
    except OSError as error:
        return str(error)
    return (done.stdout + done.stderr).strip()


def demo_model(build: Path) -> Path:
    """It needs no PyTorch, which is no longer built for Intel's Macs."""
    sys.path.append(str(checks.ROOT / "examples"))
    from demo import assets

    return assets.model(build / "demo")


def case_of(path: Path) -> Case:
    """Free dimensions are 1."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    feeds: Feeds = {}
    dims: dict[str, int] = {}
    for port in (port for port in graph.input if port.name not in weights):
        tensor = port.type.tensor_type
        dims |= {dim.dim_param: 1 for dim in tensor.shape.dim if dim.dim_param}
        values = random_input(tuple(dim.dim_value or 1 for dim in tensor.shape.dim))
        if tensor.elem_type != onnx.TensorProto.FLOAT:
            values = values.clip(1, 1)  # a valid index, and a mask that hides nothing
        feeds[port.name] = values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Case(path.stem, path, feeds, dims)


def time_model(path: Path, devices: list[strop.Device], method: Method, report: Report) -> str:
    engines = [Engine("strop")]
    for device in devices:
        engines.append(Engine("strop", device.id))
        engines += [Engine("strop", device.id, "f16")] if "matrices" in device.features else []
    speed = measure_speed(case_of(path), engines + core_ml_engines(), method)
    report.speeds.append(speed)
    return ", ".join(f"{title} {each.ms:.3f}" for title, each in speed.timed().items())


def main() -> None:
    arguments = parse_arguments()
    build, only = arguments.build_dir, set(arguments.only)
    speed = Report(machine.describe([REFERENCE]), {}, arguments.rounds, None)
    commit = printed_by("git", "describe", "--always", "--dirty")
    report = MacReport(commit, printed_by(build / "bin/strop", "devices"), speed)

    def save() -> None:
        """After each step, so that a run which is cut short leaves what it had."""
        arguments.report.write_text(markdown(report))

    save()
    # In another process, so that this one holds no driver.
    devices = (
        attempt(speed, "Metal", partial(in_new_process, checks.metal_devices, seconds=arguments.patience))
        or []
    )
    speed.devices = {device.id: f"{device.name}; {device.driver}" for device in devices}
    models = [path.resolve() for path in arguments.models or []]
    if not models and only & {"speed", "tools"}:
        models = list(filter(None, [attempt(speed, "ResNet-18", partial(demo_model, build))]))

    # First, while the machine is cool.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(ENVIRONMENT, STROP_CACHE_DIR=scratch)
        method = Method(arguments.rounds, arguments.runs, arguments.patience, Path(scratch))
        for path in models if "speed" in only else []:
            attempt(speed, path.name, partial(time_model, path, devices, method, speed))
            save()
    for part in (part for part in checks.PARTS if part in only):
        for check in checks.checks_of(part, list(speed.devices), build, models[0] if models else None):
            progress(f"Checking {check.name} on {check.device}")
            report.outcomes.append(checks.perform(check, arguments.patience))
            progress(f"  {report.outcomes[-1].failure or 'passed'}")
            save()
    report.is_complete = True
    save()
    print(f"The report is {arguments.report}. Please send it, whatever it says.")
    if report.has_failed:
        sys.exit("error: some steps failed.")


if __name__ == "__main__":
    main()
