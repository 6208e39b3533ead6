"""`torch.compile(module, backend="strop")`. PyTorch finds `backend` through the package's entry point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from strop._arguments import quoted
from strop._errors import InputError
from strop._pytorch.graphs import CompiledGraph

_OPTIONS = ("device", "threads", "precision", "cache", "tuned")


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `strop.compile`. Each graph is compiled at its first call, and has no `mode`."""
    del mode
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise InputError(f"the backend has no option {quoted(unknown)}. Its options are: {quoted(_OPTIONS)}")
    return CompiledGraph(graph, example_inputs, dict(options or {})).__call__
