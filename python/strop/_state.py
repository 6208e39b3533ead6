"""Which outputs of a streaming model feed which inputs, and how those inputs start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from strop._arguments import quoted
from strop._builds import Build, BuildsBySize
from strop._errors import InputError
from strop._shapes import Port, Range, shape_of


def _may_equal(a: object, b: object) -> bool:
    if not isinstance(a, int | Range) or not isinstance(b, int | Range):
        return True
    first, second = (size if isinstance(size, Range) else Range(size, size) for size in (a, b))
    return first.min <= second.max and second.min <= first.max


def _first_size(size: int | Range | str | None, name: str | None, shared: Mapping[str | None, int]) -> int:
    if isinstance(size, Range):
        return shared.get(name, size.min) if name else size.min
    return size if isinstance(size, int) else shared.get(name, 0)


class State:
    def __init__(self, builds: Build | BuildsBySize, pairs: Mapping[str, str] | None) -> None:
        if pairs is not None and not isinstance(pairs, Mapping):
            raise InputError(
                f"state must be a dict from inputs to the outputs that feed them, but is {pairs!r}"
            )
        self.pairs = dict(pairs or {})
        self._builds = builds
        self._model = builds.name
        self._inputs = {port.name: port for port in builds.inputs}
        self._checked: Build | None = None
        outputs = [port.name for port in builds.outputs]
        for role, wanted, known in (
            ("input", list(self.pairs), list(self._inputs)),
            ("output", list(self.pairs.values()), outputs),
        ):
            if unknown := [name for name in wanted if name not in known]:
                raise InputError(
                    f"{self._model}: state goes from inputs to the outputs that feed them, but there is no "
                    f"{role} named {unknown[0]!r}. The {role}s are: {quoted(known)}"
                )
        self.positions = tuple(map(outputs.index, self.pairs.values()))
        """Of the outputs, in the order of `pairs`."""
        if isinstance(builds, Build):
            self.check(builds)

    def check(self, build: Build) -> None:
        """Refuse an output that cannot feed its input. Only compiling tells an output's type for sure."""
        if build is self._checked:
            return
        for name, position in zip(self.pairs, self.positions, strict=True):
            past, present = self._inputs[name], build.outputs[position]
            sizes = present.shape or ()
            fits = past.shape is None or (
                len(past.shape) == len(sizes) and all(map(_may_equal, past.shape, sizes))
            )
            if past.dtype != present.dtype or not fits:
                raise InputError(
                    f"{self._model}: output '{present.name}' is {present.dtype} {present.shape}, so it "
                    f"cannot be the state of input '{name}', which is {past.dtype} {past.shape}"
                )
        self._checked = build

    def zeros(self, names: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
        """First values. An axis follows a given input that shares its name, or else has its least size."""
        import numpy as np

        shapes = {
            name: shape_of(self._model, port, given[name])
            for name, port in self._inputs.items()
            if name in given
        }
        shared: dict[str | None, int] = {}
        for name, shape in shapes.items():
            shared.update(zip(self._inputs[name].dimension_names, shape, strict=False))
        # A free axis with no name is taken for the batch, which `_check_guess` bears out or not.
        shared[None] = next((shape[0] for shape in shapes.values() if shape), 1)

        zeros = {}
        for port in (self._inputs[name] for name in names):
            if port.shape is None:
                raise self._unknown_size(port)
            axes = zip(port.shape, port.dimension_names, strict=True)
            sizes = [_first_size(size, name, shared) for size, name in axes]
            zero = port.quantization.zero_point if port.quantization else 0
            zeros[port.name] = np.full(sizes, zero, port.dtype)
        self._check_guess(zeros, {**given, **zeros})
        return zeros

    def _check_guess(self, zeros: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """An axis that changes its size from run to run is no batch."""
        for name, position in zip(self.pairs, self.positions, strict=True):
            declared = self._inputs[name].shape or ()
            if name not in zeros or None not in declared:
                continue
            build = self._builds.build_for([arrays[each] for each in self._inputs])
            self.check(build)
            axes = zip(declared, zeros[name].shape, build.outputs[position].shape or (), strict=True)
            if any(size is None and first != second for size, first, second in axes):
                raise self._unknown_size(self._inputs[name])

    def _unknown_size(self, port: Port) -> InputError:
        return InputError(
            f"{self._model}: the state input '{port.name}' has a free dimension with no name, so its "
            f"first size is unknown. Give it an array at first, or shapes={{'{port.name}': (...)}}"
        )
