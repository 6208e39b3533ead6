"""Engines in long-lived processes, each of which holds one model at a time."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from .cases import Case, Outputs
from .engines import ENGINES
from .processes import Process, end_all, show_failure

# The system adds to a running thread's time only at each tick of its clock, which may be 10 ms.
QUIET_SECONDS = 0.015
LONGEST_PAUSE_SECONDS = 1

Result = TypeVar("Result")
BoundRun = Callable[[], Outputs]

_run: BoundRun = list  # in a worker's process, its model with its input


class MeasurementError(Exception):
    """Strop or the reference failed, or they disagree."""


@dataclass(frozen=True)
class Seat:
    engine: str
    threads: int
    copy: int = 0  # tells apart processes that are otherwise alike


class Worker(Process):
    def __init__(self, seat: Seat) -> None:
        super().__init__()
        self._seat = seat
        self.relative_error = 0.0  # of its answer, against the reference's

    def open(self, case: Case) -> Outputs:
        self.call(_open_here, self._seat, case)
        return self.perform(_answer)

    def perform(self, turn: Callable[..., Result], *arguments: object) -> Result:
        """Calls `turn` there with the run and the arguments, and waits until no thread spins any more."""
        result: Result = self.call(_perform_here, turn, arguments, self._seat.threads > 1)
        return result


class Workers:
    """A process is started when its seat is first needed, and serves for every later model."""

    def __init__(self, left_out: list[str]) -> None:
        self._workers: dict[Seat, Worker] = {}
        self._left_out = left_out

    def close(self) -> None:
        end_all(self._workers.values())

    def open(self, case: Case, seats: Mapping[str, Seat]) -> dict[str, Worker]:
        """Those whose answers agree with the reference's. Any other peer is noted, and left out."""
        reference = Seat(case.reference, next(iter(seats.values())).threads)
        with ThreadPoolExecutor() as threads:
            answers = {seat: threads.submit(self._open, seat, case) for seat in {reference, *seats.values()}}
        if failure := answers[reference].exception():
            raise MeasurementError(f"{case.reference} failed on {case.name}: {show_failure(failure)}")

        passed = {}
        for name, seat in seats.items():
            if failure := answers[seat].exception():
                complaint = f"{seat.engine} failed on {case.name}: {show_failure(failure)}"
            elif (error := case.error(answers[seat].result(), answers[reference].result())) > case.limit:
                complaint = f"{seat.engine} differs from {case.reference} by {error:.1e} on {case.name}"
            else:
                passed[name] = self._workers[seat]
                passed[name].relative_error = error
                continue
            if seat.engine.startswith("strop"):
                raise MeasurementError(complaint)
            self._left_out.append(complaint)
        return passed

    def _open(self, seat: Seat, case: Case) -> Outputs:
        if seat not in self._workers:
            self._workers[seat] = Worker(seat)
        try:
            return self._workers[seat].open(case)
        except Exception:  # it may have crashed
            self._workers.pop(seat).kill()
            raise


def other_threads_seconds() -> float:
    """The processor time of this process so far, without the calling thread's."""
    if sys.platform == "linux":
        # A running thread's time is counted only at the scheduler's next tick, unless its own clock is read.
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError):
                time.clock_gettime(~int(thread) << 3 | 6)
    return time.process_time() - time.thread_time()


def _open_here(seat: Seat, case: Case) -> None:
    global _run
    _run = list  # the last model goes first, with its threads
    # Out of the message's buffer, into memory aligned as a caller's array is.
    feeds = {name: array.copy() for name, array in case.feeds.items()}
    _run = partial(ENGINES[seat.engine]()(case, seat.threads), feeds)


def _answer(run: BoundRun) -> Outputs:
    return run()


def _perform_here(turn: Callable[..., Result], arguments: tuple[object, ...], may_spin: bool) -> Result:
    result = turn(_run, *arguments)
    end = time.monotonic() + LONGEST_PAUSE_SECONDS
    while may_spin and time.monotonic() < end:
        before = other_threads_seconds()
        time.sleep(QUIET_SECONDS)
        may_spin = other_threads_seconds() - before > QUIET_SECONDS / 20
    return result
