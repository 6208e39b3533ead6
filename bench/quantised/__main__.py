"""Checks and times TFLite files beside LiteRT, and quantised MiniLM beside ONNX Runtime."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import strop
from bench import machine
from bench.arguments import count
from bench.cases import Case, make_case
from bench.engines import ENGINES, ENVIRONMENT, REFERENCE
from bench.processes import progress
from bench.report import TITLES, show_comparisons, show_frames, show_ratio, table
from bench.speed import Speed, race
from bench.usage import measure_frames
from bench.variants import check, compare_cases
from bench.workers import MeasurementError, Workers

from .cases import PEER, QuantisedCase, minilm_case, tflite_cases, unoptimised

PARTS = ("answers", "speed", "frames", "mobilenet", "minilm")
SHARED = Path(
    os.environ.get("STROP_TEST_MODELS") or Path(__file__).resolve().parents[3] / "shared" / "models"
)
MINILM_INPUTS = 21
QUANTISED_MOBILENET = "mobilenet_v2_224_int8"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.quantised", description=__doc__)
    option = parser.add_argument
    option("--only", nargs="+", choices=PARTS, default=PARTS, help="every part checks what it times")
    option("--models", nargs="+", metavar="NAME", help="a .tflite file, or how one's name in --shared begins")
    option("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="default: 1 2")
    option("--rounds", type=count, default=15, help="default: 15; publish no figure from fewer than 10")
    option("--shared", type=Path, default=SHARED, help="has the .tflite files and the two photographs")
    option("--models-dir", type=Path, default=Path("build/models"), help="for the f32 MobileNetV2")
    return parser.parse_args()


def speed_table(speeds: list[Speed]) -> str:
    peer = speeds[0].faster_peer
    return table(
        ["Model", "Threads", "Strop, ms", f"{TITLES[peer]}, ms", "Speed-up", "Error"],
        (
            [
                speed.model,
                speed.threads,
                *(f"{speed.median_ms[engine]:.3f}" for engine in ("strop", peer)),
                show_ratio(speed.speed_up),
                f"{speed.relative_error:.1e}",
            ]
            for speed in speeds
        ),
    )


@dataclass(frozen=True)
class Parts:
    """Each gives blocks of Markdown."""

    arguments: argparse.Namespace
    workers: Workers
    failures: list[str] = field(default_factory=list)

    def answers(self) -> Iterator[str]:
        rows: list[list[object]] = []
        for path in self._files(self.arguments.models):
            for what, case in tflite_cases(path, self.arguments.shared).items():
                found, expected = (ENGINES[engine]()(case, 1)(case.feeds) for engine in ("strop", PEER))
                error = case.error(found, expected)
                rows.append([case.name, what, f"{error:.1e}", f"{case.limit:.0e}"])
                if error > case.limit:
                    self.failures.append(f"{case.name} is wrong on {what}")
        yield "## Answers"
        yield "The relative error against LiteRT. For a detector, the part of a box that is not shared."
        yield table(["Model", "Input", "Error", "Limit"], rows)

    def speed(self) -> Iterator[str]:
        cases = self._cases(self.arguments.models)
        yield "## Against LiteRT with XNNPACK"
        yield f"Medians of {self.arguments.rounds} rounds, with the speed-up's 10th and 90th percentiles."
        for kind, is_quantised in {"float": False, "quantised": True}.items():
            chosen = [case for case in cases if isinstance(case, QuantisedCase) == is_quantised]
            if speeds := [speed for case in chosen for speed in self._race(case)]:
                yield speed_table(speeds)
                for threads in self.arguments.threads:
                    ratios = [speed.speed_up.median for speed in speeds if speed.threads == threads]
                    yield (
                        f"On the {kind} files at {threads} thread{'s' if threads > 1 else ''}, the geometric "
                        f"mean is {statistics.geometric_mean(ratios):.2f}, and the least {min(ratios):.2f}."
                    )

    def frames(self) -> Iterator[str]:
        return show_frames(
            [
                frames
                for case in self._cases(self.arguments.models)
                for threads in self.arguments.threads
                for frames in measure_frames(self.workers, case, threads, self.arguments.rounds, [PEER])
            ]
        )

    def mobilenet(self) -> Iterator[str]:
        [quantised] = self._cases([QUANTISED_MOBILENET])
        plain = make_case("mobilenet_v2", self.arguments.models_dir)
        for case in (quantised, plain):
            check(case)
        comparisons = compare_cases(
            {quantised.name: quantised}, plain, self.arguments.threads, self.arguments.rounds
        )
        return show_comparisons("Quantised MobileNetV2, against Strop's f32 MobileNetV2", comparisons)

    def minilm(self) -> Iterator[str]:
        """One rounding moves all the codes after it, so the peer often disagrees even with itself."""
        cases = [minilm_case(self.arguments.models_dir) for _ in range(MINILM_INPUTS)]
        ours, peer = (ENGINES[engine]()(cases[0], 1) for engine in ("strop", REFERENCE))
        runs = {"Strop": ours, "ONNX Runtime, unoptimised": unoptimised(cases[0].path)}
        errors = {
            name: [case.error(run(case.feeds), peer(case.feeds)) for case in cases]
            for name, run in runs.items()
        }
        limit = cases[0].limit
        yield "## Quantised MiniLM, against ONNX Runtime"
        for name, each in errors.items():
            yield (
                f"{name}: on {len(each)} random inputs, errors of {min(each):.1e} to {max(each):.1e}, "
                f"over the limit on {sum(not error <= limit for error in each)}."
            )
        agreeing = (case for case, error in zip(cases, errors["Strop"], strict=True) if error <= limit)
        yield "The first input that is within the limit is timed."
        yield speed_table(self._race(next(agreeing, cases[0])))

    def _files(self, names: list[str] | None) -> list[Path]:
        files = []
        for name in names or [""]:
            found = [Path(name)] if Path(name).is_file() else self.arguments.shared.glob(f"{name}*.tflite")
            if not (found := sorted(found)):
                sys.exit(f"error: there is no {self.arguments.shared}/{name}*.tflite. See --shared.")
            files += found
        return files

    def _cases(self, names: list[str] | None) -> list[Case]:
        return [[*tflite_cases(path, self.arguments.shared).values()][-1] for path in self._files(names)]

    def _race(self, case: Case) -> list[Speed]:
        speeds = []
        for threads in self.arguments.threads:
            speeds.append(race(self.workers, case, ["strop", case.reference], threads, self.arguments.rounds))
            progress(f"{case.name}, threads={threads}: speed-up {speeds[-1].speed_up.median:.2f}")
        return speeds


def main() -> None:
    arguments = parse_arguments()
    print(machine.describe(["ai-edge-litert", REFERENCE]))
    with tempfile.TemporaryDirectory() as cache, closing(Workers([])) as workers:
        os.environ.update(ENVIRONMENT, STROP_CACHE_DIR=cache)  # untuned figures start from an empty cache
        parts = Parts(arguments, workers)
        for name in (name for name in PARTS if name in arguments.only):
            try:
                for block in getattr(parts, name)():
                    print(f"\n{block}", flush=True)
            except (MeasurementError, strop.Error) as error:
                sys.exit(f"error: {error}")
            if parts.failures:
                sys.exit(f"error: {', and '.join(parts.failures)}, so nothing was timed.")


if __name__ == "__main__":
    main()
