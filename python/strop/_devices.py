from dataclasses import dataclass

from strop import _runtime


@dataclass(frozen=True)
class Device:
    id: str
    """What `device=` takes."""
    name: str
    driver: str
    memory_bytes: int
    features: tuple[str, ...]
    target: str
    default_threads: int


def devices() -> list[Device]:
    """The devices of this machine that Strop can run on."""
    return [Device(*fields) for fields in _runtime.devices()]
