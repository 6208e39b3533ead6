"""Measures how soon Ctrl-C ends long work, in Python and in the command, at moments spread through it."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from threading import Timer

import numpy as np
import onnx

import strop

from . import cases, loopback, machine
from .arguments import count, model_name
from .report import table

# The seconds from Ctrl-C at a given moment to the end of the work. None if it had already ended.
Delay = Callable[[float], float | None]

COUNTING = """<ir_version: 10, opset_import: ["": 18]>
    g (float[4] x, int64 rounds) => (float[4] y) <float one = {1}> {
        y = Loop(rounds, "", x) <body = b (int64 i, bool go, float[4] a) => (bool on, float[4] c) {
            on = Identity(go) c = Add(a, one) }> }"""


def delay_in_python(work: Callable[[], object], moment: float) -> float | None:
    timer = Timer(moment, os.kill, (os.getpid(), signal.SIGINT))
    # From when it was due, so that a wait for the GIL counts too.
    due = time.perf_counter() + moment
    try:
        timer.start()
        work()
        timer.cancel()
        timer.join()
    except KeyboardInterrupt:
        return time.perf_counter() - due
    return None


def delay_of_command(words: list[str], moment: float) -> float | None:
    executable = os.environ.get("STROP_EXECUTABLE")
    command = [*([executable] if executable else [sys.executable, "-m", "strop"]), *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        time.sleep(moment)
        sent = time.perf_counter()
        running.send_signal(signal.SIGINT)
    return time.perf_counter() - sent if running.returncode == -signal.SIGINT else None


def works_on(case: cases.Case, scratch: Path) -> Iterator[tuple[str, float, Delay, Delay]]:
    """Each one's name, the seconds over which its moments are spread, and its two forms."""
    given = [str(case.path), "--no-cache", *(f"--dim={name}={size}" for name, size in case.dims.items())]
    compiling = partial(strop.compile, case.path, dims=case.dims, cache=False)
    start = time.perf_counter()
    model = compiling()
    seconds = time.perf_counter() - start
    yield (
        f"compiling {case.name}",
        seconds,
        partial(delay_in_python, compiling),
        partial(delay_of_command, ["compile", *given, "-o", f"{scratch}/out.strop"]),
    )
    model.save(scratch / "m.strop")
    yield (
        f"benchmarking {case.name}",
        1,
        partial(delay_in_python, partial(model.bench, case.feeds, seconds=1e6)),
        partial(delay_of_command, ["bench", f"{scratch}/m.strop", "--seconds=1000"]),
    )


def endless_loop(name: str, device: str, scratch: Path) -> tuple[str, float, Delay, Delay]:
    x, rounds = np.zeros(4, np.float32), np.array(2**62)
    onnx.save(onnx.parser.parse_model(COUNTING), scratch / "loop.onnx")
    np.savez(scratch / "in.npz", x=x, rounds=rounds)
    return (
        name,
        1,
        partial(delay_in_python, partial(strop.compile(scratch / "loop.onnx", device=device), x, rounds)),
        partial(
            delay_of_command, ["run", f"{scratch}/loop.onnx", "-i", f"{scratch}/in.npz", "--device", device]
        ),
    )


def show_delays(delay: Delay, seconds: float, moments: int) -> str:
    found = [delay(seconds * (number + 0.5) / moments) for number in range(moments)]
    delays = [each for each in found if each is not None]
    if not delays:
        return "never interrupted"
    return f"{statistics.median(delays) * 1e3:.0f}, at most {max(delays) * 1e3:.0f} (of {len(delays)})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.interruption", description=__doc__)
    option = parser.add_argument
    option("--models", nargs="+", type=model_name, default=["resnet50", "vit"], metavar="NAME[@HxW]")
    option("--moments", type=count, default=10, help="default: 10")
    option("--models-dir", type=Path, default=Path("build/models"))
    arguments = parser.parse_args()
    # A job in a shell's background ignores it, and so would the commands.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rows: list[list[object]] = []

    def measure(name: str, seconds: float, *forms: Delay) -> None:
        rows.append([name, *(show_delays(delay, seconds, arguments.moments) for delay in forms)])

    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            for work in works_on(cases.make_case(name, arguments.models_dir), Path(folder)):
                measure(*work)
        measure(*endless_loop("an endless Loop", "cpu", Path(folder)))
        if loopback.SERVER is not None:
            board = loopback.Board(Path(folder))
            os.environ["PATH"] = board.search_path
            with board.serving():
                measure(*endless_loop("the same on a board", board.address, Path(folder)))
    print(f"{machine.describe()}\n\n{table(['While', 'Python, ms', 'The command, ms'], rows)}")


if __name__ == "__main__":
    main()
