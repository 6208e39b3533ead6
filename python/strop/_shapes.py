from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from strop._arguments import whole_number
from strop._errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import numpy as np

Bounds: TypeAlias = tuple[int, int]
Sizes: TypeAlias = tuple[dict[str, list[Bounds]], dict[str, Bounds]]
"""Shapes by input and sizes by dimension, as the extension takes them."""
PortFields: TypeAlias = tuple[str, str, list[tuple[str, Bounds | None]] | None, tuple[float, int] | None]
"""A name, a type, the name and bounds of each dimension, and a scale and zero point."""


@dataclass(frozen=True)
class Range:
    """The sizes that one compiled model serves. Both ends are included."""

    min: int
    max: int

    def __post_init__(self) -> None:
        whole_number(self.max, "the end of a Range", least=whole_number(self.min, "the start of a Range"))

    def __repr__(self) -> str:
        return f"Range({self.min}, {self.max})"


Shapes: TypeAlias = Mapping[str, Sequence[int | Range]]
Dims: TypeAlias = Mapping[str, int | Range]


class Quantization(NamedTuple):
    """An element stands for the real number `(element - zero_point) * scale`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | Range | str | None, ...] | None
    """A free dimension is its name, or None if it has none. The shape is None if even the rank is free."""
    dimension_names: tuple[str | None, ...] = field(default=(), compare=False, repr=False)
    """One for each axis. Axes of one name have one size."""
    quantization: Quantization | None = None


def shape_of(model: str, port: Port, array: Any) -> tuple[int, ...]:
    if hasattr(array, "shape"):
        return tuple(array.shape)
    if hasattr(array, "__dlpack__"):
        from strop._runtime import dlpack_shape

        with contextlib.suppress(TypeError):
            return dlpack_shape(array)
    raise InputError(
        f"{model}: input '{port.name}' must be a NumPy array or have DLPack, but is a {type(array).__name__}"
    )


def _teach_numpy_bfloat16(model: str, port: str) -> None:
    try:
        importlib.import_module("ml_dtypes")
    except ImportError:
        raise UnsupportedError(
            f"{model}: '{port}' is bfloat16, which NumPy lacks. Install the package ml_dtypes"
        ) from None


def to_ports(model: str, described: Sequence[PortFields]) -> list[Port]:
    import numpy as np

    def dimension(name: str, bounds: Bounds | None) -> int | Range | str | None:
        if bounds is None:
            return name or None
        return bounds[0] if bounds[0] == bounds[1] else Range(max(bounds[0], 0), max(bounds[1], 0))

    ports = []
    for name, dtype, shape, codes in described:
        if dtype == "bfloat16":
            _teach_numpy_bfloat16(model, name)
        sizes = None if shape is None else tuple(dimension(*axis) for axis in shape)
        names = tuple(axis or None for axis, _ in shape or ())
        ports.append(Port(name, np.dtype(dtype), sizes, names, Quantization(*codes) if codes else None))
    return ports


def to_sizes(shapes: Shapes | None, dims: Dims | None) -> Sizes:
    def bounds(size: int | Range, what: str) -> Bounds:
        if isinstance(size, Range):
            return int(size.min), int(size.max)
        number = whole_number(size, what)
        return number, number

    def shape_bounds(name: str, shape: object) -> list[Bounds]:
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise InputError(f"the shape of '{name}' must be a tuple of sizes, but is {shape!r}")
        return [bounds(size, f"each size in the shape of '{name}'") for size in shape]

    def by_name(option: str, given: object) -> Mapping[str, Any]:
        if given is None:
            return {}
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise InputError(f"{option} must be a dict with names as its keys, but is {given!r}")
        return given

    return (
        {name: shape_bounds(name, shape) for name, shape in by_name("shapes", shapes).items()},
        {name: bounds(size, f"dimension '{name}'") for name, size in by_name("dims", dims).items()},
    )
