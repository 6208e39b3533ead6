"""Checks of what a caller passes, so that a mistake is an `InputError` that names it."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

from strop._errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def whole_number(value: Any, what: str, least: int = 0, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise InputError(f"{what} must be a whole number, but is {value!r}")
    number = operator.index(value)
    if number < least:
        raise InputError(f"{what} must be at least {least}, but is {number}")
    if number > most:
        raise InputError(f"{what} must be at most {most}, but is {number}")
    return number


def real_number(value: object, what: str) -> float:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{what} must be a number, but is {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{what} is too large") from None


def to_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, but found a {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)):
        raise InputError(f"the path {text!r} holds a NUL character, which no file's name can")
    return text


def to_names(given: object, expectation: str) -> list[str]:
    if given is None:
        return []
    names: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{expectation}, but are {given!r}")
    return names
