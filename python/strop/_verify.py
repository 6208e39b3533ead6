from dataclasses import dataclass, field
from typing import Any, Literal

from strop._bench import to_html


@dataclass(frozen=True)
class KernelCheck:
    name: str
    nodes: tuple[str, ...]
    verdict: Literal["ok", "departs", "nan", "deferred", "not run"]
    runs: int
    error: float | None = None
    """This and the rest are of the element that is furthest from the reference, for its tolerance."""
    tolerance: float | None = None
    element: tuple[int, ...] | None = None


@dataclass(frozen=True, repr=False)
class VerifyResult:
    """The fields of `strop verify --json`. It prints as a table, and is true if all is well."""

    message: str
    first: KernelCheck | None
    """The first kernel that departs from the reference or gives a NaN."""
    kernels: tuple[KernelCheck, ...]
    _text: str = field(compare=False)
    _table: list[list[str]] = field(compare=False)

    @property
    def ok(self) -> bool:
        return self.first is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self._text}\n{self.message}"

    def _repr_html_(self) -> str:
        from html import escape

        return f"{to_html(self._table)}<p>{escape(self.message)}</p>"


def to_verify_result(fields: dict[str, Any]) -> VerifyResult:
    fields["kernels"] = tuple(KernelCheck(*kernel) for kernel in fields["kernels"])
    fields["first"] = None if fields["first"] is None else fields["kernels"][fields["first"]]
    return VerifyResult(**fields)
