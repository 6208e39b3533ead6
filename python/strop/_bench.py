from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from strop._arguments import real_number, whole_number
from strop._results import Measurement, Shown, read_measurement

if TYPE_CHECKING:
    from strop._compiler import Trial


@dataclass(frozen=True)
class KernelTime:
    name: str
    generator: str
    configuration: str
    nodes: tuple[str, ...]
    ms: float
    """The median."""


@dataclass(frozen=True)
class Difference:
    verdict: Literal["no difference", "slower", "faster"]
    ratio: float
    """Of its time to the first model's."""
    interval: tuple[float, float]


@dataclass(frozen=True, repr=False, kw_only=True)
class BenchResult(Measurement):
    """The fields of `strop bench --json`. It prints as a table."""

    first_run_ms: float
    warm_up_ms: float
    steady: bool
    median_interval_ms: tuple[float, float]
    against_first: Difference | None
    upload_ms: float
    execute_ms: float
    download_ms: float
    fps: float | None
    late_runs: int
    concurrency: int
    runs_per_second: float
    cpu_ms_per_run: float
    peak_memory_bytes: int | None
    kernels: tuple[KernelTime, ...]


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Shown):
    """It prints as a table, with a sentence on each model after the first."""

    results: tuple[BenchResult, ...]


def run_bench(
    trials: list[Trial], seconds: float, kernels: bool, fps: float | None, concurrency: int
) -> Comparison:
    from strop import _compiler

    results, (text, html) = _compiler.bench(
        trials,
        real_number(seconds, "seconds"),
        bool(kernels),
        None if fps is None else real_number(fps, "fps"),
        whole_number(concurrency, "concurrency", 1, 2**31 - 1),
    )
    return Comparison(results=tuple(to_bench_result(*result) for result in results), _text=text, _html=html)


def to_bench_result(document: str, shown: tuple[str, str]) -> BenchResult:
    fields = read_measurement(document, shown)
    fields["kernels"] = tuple(KernelTime(**kernel) for kernel in fields.get("kernels", ()))
    fields["against_first"] = fields["against_first"] and Difference(**fields["against_first"])
    return BenchResult(**fields)
