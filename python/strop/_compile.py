from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from strop._arguments import quoted
from strop._builds import BuildsBySize, compile_build, milliseconds_since, to_placement
from strop._errors import DeviceError
from strop._model import Model
from strop._pytorch import Examples
from strop._shapes import Dims, Shapes, to_sizes
from strop._sources import Settings, SourceModel, open_source, to_settings

if TYPE_CHECKING:
    from strop._compiler import Source


def interpret(
    model: SourceModel, inputs: Mapping[str, Any], *, shapes: Shapes | None = None, dims: Dims | None = None
) -> dict[str, Any]:
    """The reference interpreter's outputs, for tests. Free dimensions follow the inputs."""
    import numpy as np

    from strop import _compiler

    source, _ = open_source(model, Settings(to_sizes(shapes, dims)))
    outputs = _compiler.interpret(source, [inputs[name] for name, *_ in source.inputs])
    return {
        name: np.frombuffer(data, dtype).reshape(shape)
        for (name, *_), (dtype, shape, data) in zip(source.outputs, outputs, strict=True)
    }


def _tell_of_variables(source: Source) -> None:
    if source.variables:
        import logging

        logging.getLogger("strop").warning(
            "%s: every run starts with the variables %s reset. "
            "To carry them on, name them in outputs= and state=",
            source.name,
            quoted(source.variables),
        )


def compile(
    model: SourceModel,
    *,
    device: str = "cpu",
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    targets: Sequence[str] | None = None,
    precision: Literal["f32", "tf32", "f16"] = "f32",
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    input_formats: Mapping[str, str] | str | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    recompile: bool = True,
    cache: bool = True,
    tuned: bool = True,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Model:
    """Compile an ONNX or TFLite model, given as a path, as bytes or as an `onnx.ModelProto`.

    It also takes PyTorch's modules, traces, exported programs and `.pt2` files.

    Args:
        device: Where it runs: the id of one of `strop.devices()`, part of a name such as `"opencl:mali"`,
            `"auto"` for the one that is fastest on this model, or a board's: `"ssh://pi@board/cpu"`.
        threads: CPU threads for one run. The default follows the cores that the process may use.
        shapes: The shapes of inputs, by name. A size may be a `Range`.
        dims: The sizes of named dimensions. A size may be a `Range`.
        targets: The processors and GPUs to compile for. The default is that of `device`.
        precision: The arithmetic. A device that lacks it computes in f32 and warns.
        signature: One of a TFLite model's signatures, whose names the inputs and outputs then have.
        outputs: The tensors to make the outputs. What they do not need is dropped.
        state: For each state input, the output that feeds it in the next run of a `model.context()`.
        input_formats: How frames are held, by input: `{"x": "u8,nhwc,bgr"}`. The model converts them.
        mean: Subtracted from those frames, as RGB in 0..1: one number, or one for each channel.
        std: What they are then divided by.
        recompile: Whether a dimension left free is compiled at the first call with each new size.
            Otherwise it is an error.
        cache: Whether to use the compile cache.
        tuned: Whether to use what `strop.tune` has found for the device.
        example_inputs: A module's arguments: one tensor, a tuple of them, or a dict of keyword arguments.
        example_kwargs: Its keyword arguments, beside such a tuple.
        dynamic_shapes: As for `torch.export.export`; a dimension may also be a name: `{"x": {0: "batch"}}`.
    """
    placement = to_placement(device, threads, bool(cache))
    settings = to_settings(
        device=placement.device,
        shapes=shapes,
        dims=dims,
        precision=precision,
        signature=signature,
        outputs=outputs,
        input_formats=input_formats,
        mean=mean,
        std=std,
        targets=targets,
        cache=cache,
        tuned=tuned,
    )

    start = time.perf_counter()
    source, recipe = open_source(model, settings, Examples(example_inputs, example_kwargs, dynamic_shapes))
    read_ms = milliseconds_since(start)
    _tell_of_variables(source)

    if source.needs_sizes:
        builds = BuildsBySize(source, recipe, placement)
        if not recompile:
            raise builds.refusal("which recompile=False forbids")
        return Model(builds, state, recipe, source.dropped_inputs)

    build = compile_build(source, [], placement)
    build.compile_ms += read_ms
    # A model for other machines can still be saved. Running it tries again, and raises.
    with contextlib.suppress(DeviceError) if settings.targets else contextlib.nullcontext():
        build.runner()
    if recompile and source.has_free_dimensions:
        return Model(BuildsBySize(source, recipe, placement, build), state, recipe, source.dropped_inputs)
    return Model(build, state, recipe, source.dropped_inputs)
