from __future__ import annotations

import contextlib
import os
import time
import warnings
from collections.abc import Sequence
from typing import Literal, Protocol, runtime_checkable

from strop._builds import BuildsBySize, compile_build, milliseconds_since
from strop._errors import DeviceError, InputError
from strop._model import FilePath, Model, to_path, to_placement
from strop._shapes import Dims, Shapes, to_sizes


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, recognised without importing `onnx`."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


def _check_precision(precision: str) -> None:
    if precision not in ("f32", "tf32", "f16"):
        raise InputError(f"precision must be 'f32', 'tf32' or 'f16', but is {precision!r}")
    if precision != "f32":
        warnings.warn(f"the CPU code has no {precision} arithmetic, so it computes in f32", stacklevel=3)


def compile(
    model: FilePath | bytes | bytearray | memoryview | ModelProto,
    *,
    device: str = "cpu",
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    targets: Sequence[str] | None = None,
    precision: Literal["f32", "tf32", "f16"] = "f32",
    recompile: bool = True,
    cache: bool = True,
) -> Model:
    """Compile an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`.

    Args:
        device: Where it runs: the id of one of `strop.devices()`.
        threads: CPU threads for one run. The default follows the cores that the process may use.
        shapes: The shapes of inputs, by name. A size may be a `Range`.
        dims: The sizes of named dimensions. A size may be a `Range`.
        targets: The processors to compile for. The default is that of `device`.
        precision: The arithmetic. A device that lacks it computes in f32 and warns.
        recompile: Whether a dimension left free is compiled at the first call with each new size.
            Otherwise it is an error.
        cache: Whether to use the compile cache.
    """
    from strop import _compiler

    _check_precision(precision)
    placement = to_placement(device, threads)
    names = [targets] if isinstance(targets, str) else list(targets or ())
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"targets must be names such as 'aarch64', but are {targets!r}")
    options = _compiler.options(to_sizes(shapes, dims), names, device, bool(cache))

    start = time.perf_counter()
    files: list[FilePath] = []
    if isinstance(model, str | os.PathLike):
        source = _compiler.open_path(to_path(model), options)
        files = [model, *source.external_files]
    elif isinstance(model, bytes | bytearray | memoryview):
        source = _compiler.open_bytes(bytes(model), "<bytes>", options)
    elif isinstance(model, ModelProto):
        source = _compiler.open_bytes(model.SerializeToString(), "<ModelProto>", options)
    else:
        raise InputError(
            f"the model must be a path, bytes or an onnx.ModelProto, but is a {type(model).__name__}"
        )
    read_ms = milliseconds_since(start)

    if source.has_free_dimensions:
        builds = BuildsBySize(source, placement)
        if not recompile:
            raise builds.refusal("which recompile=False forbids")
        return Model(builds, files)

    build = compile_build(source, [], placement)
    build.compile_ms += read_ms
    # A model for other machines can still be saved. Running it tries again, and raises.
    with contextlib.suppress(DeviceError) if names else contextlib.nullcontext():
        build.runner()
    return Model(build, files)
