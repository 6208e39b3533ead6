"""Runs an engine in a process that holds nothing else."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .engines import ENGINES, Array, Run, random_input

RUNS_BEFORE_PEAK = 5

Result = TypeVar("Result")

_run: Run  # in a worker's process, its model


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with _new_process() as process:
        return process.submit(function, *arguments).result()


class Worker:
    """An engine that keeps one model open in its own process, from turn to turn."""

    def __init__(self, engine: str, path: Path, threads: int) -> None:
        self._process = _new_process()
        try:
            self._process.submit(_open_here, engine, path, threads).result()
        except BaseException:
            self.close()
            raise

    def answer(self, x: Array) -> Array:
        return self._process.submit(_answer_here, x).result()

    def take_turn(self, x: Array, seconds: float) -> float:
        return self._process.submit(_take_turn_here, x, seconds).result()

    def close(self) -> None:
        self._process.shutdown()


def _open_here(engine: str, path: Path, threads: int) -> None:
    global _run
    _run = ENGINES[engine]()(path, threads)


def _answer_here(x: Array) -> Array:
    return _run(x)


def _take_turn_here(x: Array, seconds: float) -> float:
    x = x.copy()  # out of the message's buffer, into memory aligned as a caller's array is
    return time_turn(lambda: _run(x), seconds)


def time_turn(run: Callable[[], object], seconds: float) -> float:
    """The median milliseconds of the calls that fill `seconds`."""
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


@dataclass(frozen=True)
class ColdStart:
    first_result_ms: float
    peak_bytes: int
    imported_bytes: int  # resident after the imports, before the model is opened


def cold_start(engine: str, path: Path, threads: int, shape: tuple[int, ...]) -> ColdStart:
    """Opens and runs a model in a fresh process, with an empty compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        return in_new_process(_start_here, engine, path, threads, shape, cache)


def _start_here(engine: str, path: Path, threads: int, shape: tuple[int, ...], cache: str) -> ColdStart:
    os.environ["STROP_CACHE_DIR"] = cache
    open_model = ENGINES[engine]()
    x = random_input(shape)
    imported_bytes = status_bytes("VmRSS")
    start = time.perf_counter()
    run = open_model(path, threads)
    run(x)
    milliseconds = (time.perf_counter() - start) * 1e3
    for _ in range(RUNS_BEFORE_PEAK):
        run(x)
    return ColdStart(milliseconds, status_bytes("VmHWM"), imported_bytes)


def status_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024
