from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from strop._arguments import FilePath, quoted, real_number, to_names, to_path
from strop._builds import Build, to_placement
from strop._errors import InputError
from strop._libraries import library_of
from strop._model import Model
from strop._pytorch import Examples
from strop._results import Shown
from strop._shapes import Dims, Shapes, shape_of, to_ports
from strop._sources import SourceModel, open_source, to_settings

if TYPE_CHECKING:
    from strop._compiler import Source


@dataclass(frozen=True)
class FailedTrial:
    workload: str
    candidate: str
    reason: str


@dataclass(frozen=True, repr=False, kw_only=True)
class TuneResult(Shown):
    """The fields of `strop tune --json`. It prints as a table."""

    model: Model = field(compare=False)
    """The tuned model, or the untuned one if nothing was `kept`."""
    device: str
    device_name: str
    target: str
    threads: int
    before_ms: float
    after_ms: float
    kept: bool
    tuned_choices: int
    seconds: float
    trials: int
    failed_trials: int
    earlier_trials: int
    failures: tuple[FailedTrial, ...]
    worker_trials: dict[str, int] = field(hash=False)
    """How many of the trials each of Ray's workers made."""


def _to_arrays(source: Source, inputs: Mapping[str, Any] | None) -> list[Any] | None:
    if inputs is None:
        return None
    names = [name for name, *_ in source.inputs]
    if not isinstance(inputs, Mapping) or set(inputs) - set(source.dropped_inputs) != set(names):
        raise InputError(f"{source.name}: inputs must be a dict with one array for each of {quoted(names)}")
    return [library_of(inputs[name]).to_host(inputs[name]) for name in names]


@contextlib.contextmanager
def _progress_line() -> Iterator[Callable[[str], None]]:
    is_seen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def show(text: str) -> None:
        if is_seen:
            print(f"\r{text:<70}\r", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def tune(
    model: SourceModel,
    *,
    device: str | None = None,
    budget: float | None = 60.0,
    threads: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    devices: Sequence[str] | None = None,
    ray_address: str | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    precision: Literal["f32", "tf32", "f16"] = "f32",
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    input_formats: Mapping[str, str] | str | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    progress: Callable[[str], None] | None = None,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> TuneResult:
    """Search for faster kernels for one device. Later compilations for it use what was kept.

    The arguments that are not listed here are those of `strop.compile`.

    Args:
        budget: Seconds, compiling included. With None, every configuration is tried.
        inputs: The arrays to time. Otherwise they are made up, at several sizes of each `Range`.
        devices: In place of `device`: like devices, over which Ray spreads the trials.
        ray_address: A Ray cluster, in which every node with a like device makes trials.
        progress: Called with a line of text after each batch of trials. A terminal shows them by default.
    """
    import json

    from strop import _compiler

    start = time.perf_counter()
    if budget is not None:
        budget = real_number(budget, "budget")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function that takes a line of text, but is {progress!r}")
    names = to_names(devices, "devices must be ids such as 'cuda:0'")
    if devices is not None and (device is not None or not names):
        raise InputError("give either device, or devices with at least one id")
    placement = to_placement(names[0] if names else "cpu" if device is None else device, threads)
    settings = to_settings(
        device=placement.device,
        shapes=shapes,
        dims=dims,
        precision=precision,
        signature=signature,
        outputs=outputs,
        input_formats=input_formats,
        mean=mean,
        std=std,
    )
    source, recipe = open_source(model, settings, Examples(example_inputs, example_kwargs, dynamic_shapes))
    arrays = _to_arrays(source, inputs)
    ports = to_ports(source.name, source.inputs)
    sizes = [shape_of(source.name, port, array) for port, array in zip(ports, arrays or [], strict=False)]
    if placement.device == "auto":
        placement.settle(source.name, *source.choose_device(sizes, placement.threads))

    worker_trials: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        show = progress or stack.enter_context(_progress_line())
        fleet, closing_seconds = None, 0.0
        if devices is not None or ray_address is not None:
            from strop._fleet import Fleet

            fleet = stack.enter_context(Fleet([placement.device, *names[1:]], ray_address))
            closing_seconds = fleet.closing_seconds
        request = (source, placement.device, placement.threads, arrays, False)
        tuner = _compiler.Tuner(request, budget, time.perf_counter() - start + closing_seconds)
        if fleet is not None:
            worker_trials = fleet.work_for(tuner, recipe.to_travel(source), arrays, show)
        compiled, document, text, html = tuner.finish(show)
        show(tuner.progress)
        del tuner  # and with it the agent

    build = Build(compiled, placement)
    build.shapes = sizes
    fields = json.loads(document)
    fields["failures"] = tuple(FailedTrial(**trial) for trial in fields["failures"])
    fields["seconds"] = time.perf_counter() - start
    tuned = Model(build, state, recipe, source.dropped_inputs)
    return TuneResult(model=tuned, worker_trials=worker_trials, _text=text, _html=html, **fields)


def export_tuning(path: FilePath) -> None:
    """Write a copy of the tuning database."""
    from strop import _compiler

    _compiler.export_records(to_path(path))


def merge_tuning(path: FilePath) -> None:
    """Add the trials and choices of an exported file to the tuning database."""
    from strop import _compiler

    _compiler.merge_records(to_path(path))
