"""Times work on the current stream, in the same way for every engine."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from .suite import PRECISIONS, Precision

WARM_SECONDS = 0.15  # an idle card's clock takes about 0.1 s to rise
LEAST_HOLD_CYCLES, MOST_HOLD_CYCLES = 1 << 19, 1 << 22
CEILING_SIDE = 8192
CEILING_SECONDS = 2  # at its limit of power, a card's clock dips about once a second


def warm_up(enqueue: Callable[[], object]) -> None:
    end = time.perf_counter() + WARM_SECONDS
    while time.perf_counter() < end:
        enqueue()
        torch.cuda.synchronize()


def time_on_device(enqueue: Callable[[], object], runs: int) -> tuple[list[float], int]:
    """Each run's milliseconds between two events, and for how many of the runs the host was late.

    A kernel that only waits holds the stream until the host has queued both events and all between them.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    hold, late = LEAST_HOLD_CYCLES, 0
    while len(times) < runs:
        torch.cuda._sleep(hold)
        start.record()
        enqueue()
        end.record()
        is_late = start.query()
        end.synchronize()
        if is_late and hold < MOST_HOLD_CYCLES:
            hold *= 2
        else:
            times.append(start.elapsed_time(end))
            late += is_late
    return times, late


def use_precision(precision: Precision) -> torch.dtype:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    return torch.float16 if precision == "f16" else torch.float32


def measure_ceiling(precision: Precision) -> float:
    """The median TFLOP/s of one large product in cuBLAS."""
    a, b, c = torch.randn(3, CEILING_SIDE, CEILING_SIDE, dtype=use_precision(precision), device="cuda")
    product = partial(torch.mm, a, b.T, out=c)
    product()
    warm_up(product)
    times: list[float] = []
    end = time.perf_counter() + CEILING_SECONDS
    while time.perf_counter() < end:
        times += time_on_device(product, 1)[0]
    return 2 * CEILING_SIDE**3 / statistics.median(times) / 1e9


def measure_ceilings() -> dict[str, float]:
    return {precision: measure_ceiling(precision) for precision in PRECISIONS}
