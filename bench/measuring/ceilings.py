"""The ceilings that `profile` measures, beside the best that other engines reach."""

import statistics
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx

import strop
from bench.cases import Case, random_input
from bench.cuda.suite import Precision
from bench.engines import ENGINES, PEERS
from bench.processes import in_new_process
from bench.report import table

from .subjects import Place, layers, show_place

SIDES = (512, 1024, 2048, 4096)
PRODUCT_SECONDS = 0.7
COPIED_BYTES = 2**30


def best_product(engine: str, threads: int, scratch: Path) -> float:
    """The FLOP/s of its fastest single run, at any of the sizes."""
    best = 0.0
    for side in SIDES:
        case = Case("product", scratch / "product.onnx", {"x": random_input((side, side))})
        onnx.save(layers("MatMul", 1, (side, side), (side, side)), case.path)
        run = ENGINES[engine]()(case, threads)
        run(case.feeds)
        end = time.perf_counter() + PRODUCT_SECONDS
        while (start := time.perf_counter()) < end:
            run(case.feeds)
            best = max(best, 2 * side**3 / (time.perf_counter() - start))
    return best


def rates_of_pytorch(precision: Precision) -> tuple[float, float]:
    """The FLOP/s of a large product on CUDA, and the bytes a second, read and written, of a large copy."""
    import torch

    from bench.cuda.clock import measure_ceiling, time_on_device, warm_up

    flops = measure_ceiling(precision) * 1e12
    source, destination = torch.randn(2, COPIED_BYTES // 4, device="cuda")
    copy = partial(destination.copy_, source)
    warm_up(copy)
    return flops, 2 * COPIED_BYTES / statistics.median(time_on_device(copy, 20)[0]) * 1e3


def check_ceilings(places: Sequence[Place], scratch: Path) -> str:
    rows: list[list[object]] = []

    def add(place: Place, what: str, own: float, peer: str, theirs: float) -> None:
        rows.append(
            [show_place(place), what, f"{own / 1e9:.0f}", peer, f"{theirs / 1e9:.0f}", f"{own / theirs:.2f}"]
        )

    for place in places:
        model = strop.compile(layers("MatMul", 1, (512, 512), (512, 512)), cache=False, **place)
        ceilings = model.profile().ceilings
        flops = ceilings.matrix_flops_per_second or ceilings.flops_per_second
        if place["device"] == "cpu":
            for peer in PEERS:
                add(
                    place,
                    "GFLOP/s",
                    flops,
                    peer,
                    in_new_process(best_product, peer, place["threads"], scratch),
                )
        else:
            product, copy = in_new_process(rates_of_pytorch, place["precision"])
            add(place, "GFLOP/s", flops, "pytorch", product)
            add(place, "GB/s", ceilings.memory[-1].updating_bytes_per_second, "pytorch", copy)
    return table(["On", "Rate", "Ceiling", "Peer", "Its best", "Ratio"], rows)
