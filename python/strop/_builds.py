"""Where a model's machine code comes from: one build, or one for each size of its free dimensions."""

from __future__ import annotations

import importlib
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from strop import _runtime
from strop._arguments import whole_number
from strop._errors import InputError
from strop._shapes import shape_of, to_ports

if TYPE_CHECKING:
    from strop import _compiler
    from strop._sources import Recipe


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


@dataclass
class Placement:
    """Where a model's builds run. The first of them settles `auto` for all."""

    device: str
    threads: int
    """0 leaves it to the runtime."""
    cache: bool = True

    def settle(self, model: str, device: str, reason: str) -> None:
        import logging

        self.device = device
        logging.getLogger("strop").warning("%s: %s", model, reason)


def to_placement(device: object, threads: int | None, cache: bool = True) -> Placement:
    if not isinstance(device, str):
        raise InputError(f"device must be an id such as 'cpu', but is {device!r}")
    return Placement(device, 0 if threads is None else whole_number(threads, "threads", 1, 2**31 - 1), cache)


class Build:
    """A model compiled for certain sizes. It is loaded apart, because it may be for other machines only."""

    def __init__(self, compiled: _runtime.Compiled, placement: Placement) -> None:
        self.compiled = compiled
        self.name = compiled.name
        self.inputs = to_ports(self.name, compiled.inputs)
        self.outputs = to_ports(self.name, compiled.outputs)
        self.compile_ms = 0.0
        self.from_cache = False
        self.load_ms = 0.0
        self.shapes: list[tuple[int, ...]] = []
        """Those that gave the free dimensions their sizes."""
        self.placement = placement
        self.loaded: _runtime.Runner | None = None

    def runner(self) -> _runtime.Runner:
        if self.loaded is None:
            placement = self.placement
            if placement.device == "auto":
                from strop._compiler import choose_device

                placement.settle(self.name, *choose_device(self.compiled, placement.threads, placement.cache))
            elif placement.device.startswith("ssh://"):
                # Boards are reached by the compiler's library.
                importlib.import_module("strop._compiler")
            start = time.perf_counter()
            self.loaded = self.compiled.load(placement.device, placement.threads)
            placement.device = self.loaded.device
            self.load_ms += milliseconds_since(start)
        return self.loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse_build, (self.compiled.to_bytes(), self.name, self.placement)

    def build_for(self, _arrays: list[Any]) -> Build:
        return self

    def only_build(self, _action: str) -> Build:
        return self


def _parse_build(contents: bytes, name: str, placement: Placement) -> Build:
    return Build(_runtime.parse_compiled(contents, name), placement)


def compile_build(source: _compiler.Source, shapes: list[tuple[int, ...]], placement: Placement) -> Build:
    # With targets, the choice is among the devices that they serve, and waits until the build is loaded.
    if placement.device == "auto" and not source.names_targets:
        placement.settle(source.name, *source.choose_device(shapes, placement.threads))
    start = time.perf_counter()
    compiled, from_cache = source.compile(shapes, placement.device)
    build = Build(compiled, placement)
    build.compile_ms = milliseconds_since(start)
    build.from_cache = from_cache
    build.shapes = shapes
    if compiled.tuned_choices:
        import logging

        logging.getLogger("strop").info("%s: %d choices come from tuning", build.name, compiled.tuned_choices)
    return build


class BuildsBySize:
    """A source model with free dimensions, compiled at the first call with each new size.

    Where the file gives usual sizes, as a TFLite file does, the model has the ports of the `usual` build.
    """

    loaded = None
    """As a `Build`'s. No one runner serves every call."""

    def __init__(
        self, source: _compiler.Source, recipe: Recipe, placement: Placement, usual: Build | None = None
    ) -> None:
        self.name = source.name
        self.inputs = to_ports(self.name, source.inputs)
        self.outputs = to_ports(self.name, source.outputs)
        self.source = source
        self._recipe = recipe
        self.placement = placement
        self._builds: dict[tuple[tuple[int, ...], ...], Build] = {}
        self._compiling = threading.Lock()
        # Slices, so that an array of the wrong rank reaches the check that explains it.
        self._free: list[tuple[int, slice]] = []
        for position, port in enumerate(self.inputs):
            if port.shape is None:
                self._free.append((position, slice(None)))
                continue
            for axis, size in enumerate(port.shape):
                if size is None or isinstance(size, str):
                    self._free.append((position, slice(axis, axis + 1)))
        self.usual = usual
        if usual is not None:
            self.inputs, self.outputs = usual.inputs, usual.outputs
            self._builds[self._key([port.shape for port in usual.inputs])] = usual

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_builds, (self._recipe.to_travel(self.source), self.placement, self.usual)

    def build_for(self, arrays: list[Any]) -> Build:
        shapes = [shape_of(self.name, port, array) for port, array in zip(self.inputs, arrays, strict=True)]
        key = self._key(shapes)
        if key not in self._builds:
            with self._compiling:
                if key not in self._builds:
                    self._builds[key] = self._compile(shapes)
        return self._builds[key]

    def only_build(self, action: str) -> Build:
        if self.usual is None:
            raise self.refusal(f"so it cannot be {action}")
        return self.usual

    def refusal(self, consequence: str) -> InputError:
        position, axes = self._free[0]
        port = self.inputs[position]
        name = None if port.shape is None else port.shape[axes][0]
        if name:
            free, example = f"the free dimension '{name}'", f"dims={{'{name}': 1}}"
        else:
            free, example = "a free dimension", f"shapes={{'{port.name}': (...)}}"
        return InputError(
            f"{self.name}: input '{port.name}' has {free}, {consequence}. "
            f"Give it a value or a strop.Range when compiling: {example}"
        )

    def _key(self, shapes: list[Any]) -> tuple[tuple[int, ...], ...]:
        return tuple([shapes[position][axes] for position, axes in self._free])

    def _compile(self, shapes: list[tuple[int, ...]]) -> Build:
        import logging

        build = compile_build(self.source, shapes, self.placement)
        logging.getLogger("strop").warning(
            "%s: compiled for the new size %s in %.0f ms%s. With a strop.Range, one build serves many sizes",
            self.name,
            ", ".join(f"{port.name}={shape}" for port, shape in zip(self.inputs, shapes, strict=True)),
            build.compile_ms,
            " (from the cache)" if build.from_cache else "",
        )
        return build


def _reopen_builds(recipe: Recipe, placement: Placement, usual: Build | None) -> BuildsBySize:
    return BuildsBySize(recipe.open(), recipe, placement, usual)
