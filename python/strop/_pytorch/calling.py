"""Calls a compiled model as its module is called: with keywords, and nested inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from strop._arguments import quoted
from strop._errors import InputError

_CONSTANT_TYPES = (bool, int, float, str, type(None))


class Leaf(NamedTuple):
    name: str
    """Such as `images.0` or `batch.mask`."""
    value: Any
    argument: str
    path: tuple[Any, ...]
    """PyTorch's keys, from the argument to the value."""


def path_words(path: Sequence[Any]) -> list[str]:
    return [str(getattr(key, "idx", getattr(key, "key", getattr(key, "name", key)))) for key in path]


def leaves_of(arguments: Mapping[str, Any]) -> list[Leaf]:
    """The arrays and constants in the arguments, in PyTorch's order."""
    leaves = []
    for argument, given in arguments.items():
        if isinstance(given, _CONSTANT_TYPES) or hasattr(given, "__dlpack__"):
            leaves.append(Leaf(argument, given, argument, ()))
            continue
        from torch.utils._pytree import tree_flatten_with_path

        for path, value in tree_flatten_with_path(given)[0]:
            leaves.append(Leaf(".".join([argument, *path_words(path)]), value, argument, path))
    return leaves


def name_arguments(
    model: str, positional: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    if len(args) > len(positional):
        raise InputError(f"{model} takes the arguments {quoted(positional)}, but was given {len(args)}")
    named = dict(zip(positional, args, strict=False))
    if twice := [name for name in kwargs if name in named]:
        raise InputError(f"{model} was given {quoted(twice)} both by position and by keyword")
    return {**named, **kwargs}


@dataclass(frozen=True)
class Result:
    """One leaf of what the module returns."""

    output: str | None
    constant: Any = None
    """Its value, if it is no output."""
    is_number: bool = False
    """Whether the module returns a Python number, such as a size."""


@dataclass(frozen=True)
class Calling:
    positional: tuple[str, ...]
    constants: dict[str, Any]
    """The arguments that are no tensors. They are compiled in."""
    numbers: frozenset[str]
    """The inputs that the module takes as Python integers."""
    results: tuple[Result, ...]
    structure: Any
    """PyTorch's `TreeSpec` of the results. None for a single one, which then needs no PyTorch."""

    def inputs(self, model: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = {}
        for name, value, _, _ in leaves_of(name_arguments(model, self.positional, args, kwargs)):
            if name in self.constants:
                self._check_constant(model, name, value)
            elif name in self.numbers and isinstance(value, int):
                import numpy as np

                arrays[name] = np.array(value, np.int64)
            elif value is not None:
                arrays[name] = value
        return arrays

    def result(self, outputs: Mapping[str, Any]) -> Any:
        def value(result: Result) -> Any:
            if result.output is None:
                return result.constant
            return outputs[result.output].item() if result.is_number else outputs[result.output]

        leaves = [value(result) for result in self.results]
        return leaves[0] if self.structure is None else self.structure.unflatten(leaves)

    def _check_constant(self, model: str, name: str, value: object) -> None:
        constant = self.constants[name]
        if hasattr(value, "__dlpack__") or value != constant:
            found = "an array" if hasattr(value, "__dlpack__") else repr(value)
            raise InputError(
                f"{model} was compiled with {name}={constant!r}, but was given {found}. "
                "Compile it again with that as its example"
            )
