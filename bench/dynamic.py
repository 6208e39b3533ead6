"""What ranged sizes and post-processing cost: Strop against itself, in interleaved rounds."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import strop

from .processes import time_turn
from .speed import PAUSE_SECONDS, TURN_SECONDS
from .stats import Spread, paired_ratio, turn_order
from .zoo import detector, files, inputs

LENGTHS = (16, 128)
LONGEST = 512


@dataclass(frozen=True)
class Comparison:
    what: str
    threads: int
    ms: float
    base_ms: float
    ratio: Spread


def _compare(
    what: str, threads: int, rounds: int, run: Callable[[], object], base: Callable[[], object]
) -> Comparison:
    runs = {"run": run, "base": base}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for number in range(rounds + 1):
        for name in turn_order(list(runs), number):
            time.sleep(PAUSE_SECONDS)
            times[name].append(time_turn(runs[name], TURN_SECONDS))
    ours, theirs = times["run"][1:], times["base"][1:]  # the first round warms up
    return Comparison(
        what, threads, statistics.median(ours), statistics.median(theirs), paired_ratio(ours, theirs)
    )


def measure_ranged_length(threads: int, rounds: int) -> list[Comparison]:
    def minilm(length: int | strop.Range) -> strop.Model:
        return strop.compile(
            files.model_file("minilm"), dims={"batch_size": 1, "sequence_length": length}, threads=threads
        )

    ranged = minilm(strop.Range(1, LONGEST))
    comparisons = []
    for length in LENGTHS:
        ids = inputs.tokens(files.MINILM, length)
        arrays = ids, np.ones_like(ids), np.zeros_like(ids)
        what = f"MiniLM at {length} tokens: compiled for 1..{LONGEST}, against compiled for {length}"
        comparisons.append(
            _compare(what, threads, rounds, partial(ranged, *arrays), partial(minilm(length), *arrays))
        )
    return comparisons


def measure_post_processing(threads: int, rounds: int) -> Comparison:
    path = files.model_file("ssdlite")
    dims = {"height": 320, "width": 320}
    image = inputs.planes(inputs.picture(inputs.PHOTOGRAPHS[0]), 320, 320)
    raw = strop.compile(path, dims=dims, outputs=detector.RAW_TENSORS)(image)
    whole = strop.compile(path, dims=dims, threads=threads)
    part = strop.compile(detector.post_processing(path), dims=dims, threads=threads)
    what = f"SSDLite's post-processing, which keeps {len(whole(image)[0])} boxes, against all of SSDLite"
    return _compare(what, threads, rounds, partial(part, image, *raw), partial(whole, image))
