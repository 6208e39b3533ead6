"""Makes the models, checks the answers, times Strop on GPUs beside the CPU and its peers, and prints tables.

Every engine has a process of its own. One that fails, hangs or answers wrongly is named, and the rest go on.
"""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench import machine
from bench.arguments import count, model_name
from bench.cases import DETECTOR, SUITE, ZOO_DIMS, make_case
from bench.engines import ENVIRONMENT, REFERENCE
from bench.processes import in_new_process, progress, show_failure

from . import peers
from .engines import Engine, core_ml_engines, find_device
from .report import Report, markdown
from .speed import Method, measure_speed
from .startup import cold_start, post_processing_here, warm_start

APIS = ("metal",) if sys.platform == "darwin" else ("vulkan", "opencl", "opengl")
PARTS = ("speed", "f16", "convert", "peers", "startup", "detector")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    option = parser.add_argument
    option("--devices", nargs="+", default=APIS, metavar="API[:NAME]", help="default: each API's first")
    option("--models", nargs="+", type=model_name, default=SUITE, help=f"default: {' '.join(SUITE)}")
    option("--only", nargs="+", choices=PARTS, default=PARTS, help="convert needs no GPU")
    option("--rounds", type=count, default=10, help="default: 10; publish no figure from fewer")
    option("--runs", type=count, default=200, help="for the device's time; default: 200, or 2 seconds' worth")
    option("--patience", type=count, default=60, metavar="SECONDS", help="with any one step; default: 60")
    option("--models-dir", type=Path, default=Path("build/models"), help="has legacy/NAME.onnx")
    option("--converted-dir", type=Path, help="the peers' models; default: converted in --models-dir")
    option("--json", nargs="?", const="-", metavar="FILE", help="print JSON instead, or also write FILE")
    arguments = parser.parse_args()
    arguments.converted_dir = arguments.converted_dir or arguments.models_dir / "converted"
    return arguments


def attempt(report: Report, what: str, step: Callable[[], Any]) -> Any:
    try:
        result = step()
    except Exception as error:  # a crash or a time-out as well as a refusal
        report.failures.append(f"{what}: {show_failure(error)}")
        progress(report.failures[-1])
        return None
    progress(f"{what}: {result}")
    return result


def measure(arguments: argparse.Namespace, report: Report, save: Callable[[], None]) -> None:
    only, patience = set(arguments.only), arguments.patience
    method = Method(arguments.rounds, arguments.runs, patience, arguments.converted_dir)
    engines = [Engine("strop")] if "speed" in only else []
    rivals: list[Engine] = []
    for name in arguments.devices:
        # In another process, so that this one holds no driver.
        if device := attempt(report, name, partial(in_new_process, find_device, name, seconds=patience)):
            report.devices[device.id] = f"{device.name}; {device.driver}"
            is_compared = "peers" in only and not rivals and device.id.startswith("vulkan")
            if is_compared:
                report.vulkan = device.id
                settings = peers.SETTINGS.items()
                rivals = [Engine(peer, device.name, setting=one) for peer, some in settings for one in some]
            engines += [Engine("strop", device.id)] if "speed" in only or is_compared else []
            if "f16" in only and "matrices" in device.features:
                engines.append(Engine("strop", device.id, "f16"))

    if "peers" in only and "speed" in only:
        rivals += core_ml_engines()
    for name in arguments.models if engines and report.devices else []:
        case = make_case(name, arguments.models_dir)
        speed = measure_speed(case, engines if name in ZOO_DIMS else engines + rivals, method)
        progress(f"{name}: {', '.join(f'{title} {each.ms:.3f}' for title, each in speed.timed().items())}")
        report.speeds.append(speed)
        # A peer that hangs would use up the patience again with each model.
        hung = [each.engine for each in speed.timings if (each.failure or "").startswith("TimeoutError")]
        rivals = [rival for rival in rivals if rival not in hung]
        save()

    for device in report.devices:
        steps: list[tuple[str, dict[str, Any], Callable[[], object]]] = []
        if "startup" in only:
            case = make_case("resnet18", arguments.models_dir)
            steps.append(("warm start", report.warm_starts, partial(warm_start, case, device, patience)))
        if "detector" in only:
            case = make_case(DETECTOR, arguments.models_dir)
            share = partial(in_new_process, post_processing_here, case, device, method.runs, seconds=patience)
            steps.append(("cold start", report.cold_starts, partial(cold_start, case, device, patience)))
            steps.append(("post-processing", report.post_processing, share))
        for what, results, step in steps:
            if result := attempt(report, f"{what} on {device}", step):
                results[device] = result
        save()


def main() -> None:
    arguments = parse_arguments()
    if "convert" in arguments.only:
        for name in (name for name in arguments.models if name not in ZOO_DIMS):
            peers.convert(make_case(name, arguments.models_dir), arguments.converted_dir)
    if set(arguments.only) == {"convert"}:
        return

    report = Report(machine.describe([REFERENCE, "ncnn", "iree-base-runtime"]), {}, arguments.rounds, None)

    def document() -> str:
        return json.dumps(dataclasses.asdict(report), indent=2)

    def save() -> None:
        """After each step, so that a run which is cut short leaves what it had."""
        if arguments.json not in {None, "-"}:
            Path(arguments.json).write_text(document() + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        # Untuned figures start from an empty cache.
        os.environ.update(ENVIRONMENT, STROP_CACHE_DIR=scratch)
        measure(arguments, report, save)
    save()
    print(document() if arguments.json == "-" else markdown(report))
    timings = [each for speed in report.speeds for each in speed.timings if each.engine.name == "strop"]
    if report.failures or any(each.failure for each in timings):
        sys.exit("error: Strop failed in some of the steps.")


if __name__ == "__main__":
    main()
