from dataclasses import dataclass

from strop import _runtime
from strop._errors import InputError


@dataclass(frozen=True)
class Device:
    id: str
    """What `device=` takes."""
    name: str
    driver: str
    memory_bytes: int | None
    """None where the driver does not tell."""
    features: tuple[str, ...]
    target: str
    default_threads: int
    software: bool = False
    """Whether it is the CPU acting as a GPU, which serves only for testing."""


def devices(board: str | None = None) -> list[Device]:
    """The devices that Strop can run on: those of this machine, or of a board such as `"ssh://pi@board"`."""
    if board is None:
        return [Device(*fields) for fields in _runtime.devices()]
    if not isinstance(board, str):
        raise InputError(f"a board is named such as 'ssh://pi@board', but this is {board!r}")
    from strop import _compiler

    return [Device(*fields) for fields in _compiler.survey(board)]


def missing_backends() -> dict[str, str]:
    """For each back end that has no device here, such as "opencl", the reason."""
    return _runtime.missing_backends()
