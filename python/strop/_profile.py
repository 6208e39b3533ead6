from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from strop._results import Measurement, TensorType, read_measurement

if TYPE_CHECKING:
    from strop import _compiler


@dataclass(frozen=True)
class KernelProfile:
    """Its time and work are those of all its `runs` in one inference."""

    number: int
    name: str
    nodes: tuple[str, ...]
    generator: str
    configuration: str
    on_host: bool
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    runs: int
    ms: float
    flops: int | None
    """This and the rest are None for a file that does not count its kernels' work."""
    bytes: int | None
    bound: Literal["arithmetic", "memory", "launch"] | None
    memory_level: str | None
    floor_ms: float | None
    fraction_of_ceiling: float | None


@dataclass(frozen=True)
class Overhead:
    name: str
    ms: float


@dataclass(frozen=True)
class ThreadTime:
    working_ms: float
    spinning_ms: float
    sleeping_ms: float


@dataclass(frozen=True)
class Bandwidth:
    level: str
    bytes: int
    reading_bytes_per_second: float
    updating_bytes_per_second: float


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: float
    matrix_flops_per_second: float | None
    integer_operations_per_second: float | None
    memory: tuple[Bandwidth, ...]
    launch_ms: float
    from_cache: bool
    measuring_ms: float


@dataclass(frozen=True, repr=False, kw_only=True)
class ProfileResult(Measurement):
    """The fields of `strop profile --json`. It prints as tables."""

    kernels: tuple[KernelProfile, ...]
    overheads: tuple[Overhead, ...]
    overlap_ms: float
    contexts: int
    thread_times: tuple[ThreadTime, ...]
    ceilings: Ceilings
    _profile: _compiler.Profile = field(compare=False)

    def html(self) -> str:
        """The page that `strop profile --html` writes. It loads nothing else. Save it as UTF-8."""
        return self._profile.page()

    def trace(self) -> str:
        """The JSON that `strop profile --trace` writes, which Perfetto opens."""
        return self._profile.trace()


def to_kernel_profile(fields: dict[str, Any]) -> KernelProfile:
    for key in ("operands", "results"):
        fields[key] = tuple(TensorType(**tensor) for tensor in fields[key])
    return KernelProfile(**fields)


def to_profile_result(profile: _compiler.Profile) -> ProfileResult:
    fields = read_measurement(profile.document(), profile.show())
    fields["kernels"] = tuple(map(to_kernel_profile, fields["kernels"]))
    fields["overheads"] = tuple(Overhead(**row) for row in fields["overheads"])
    fields["thread_times"] = tuple(ThreadTime(**thread) for thread in fields["thread_times"])
    memory = tuple(Bandwidth(**rates) for rates in fields["ceilings"].pop("memory"))
    fields["ceilings"] = Ceilings(memory=memory, **fields["ceilings"])
    return ProfileResult(**fields, _profile=profile)
