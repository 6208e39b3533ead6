"""Strop behind the interface of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from strop._arguments import quoted
from strop._compile import compile
from strop._errors import DeviceError, InputError
from strop._runtime import why_absent
from strop._shapes import Port, Range
from strop._sources import SourceModel

_CPU = "CPUExecutionProvider"
_GPU_PROVIDERS = {
    api.lower(): f"{api}ExecutionProvider" for api in ("CUDA", "OpenCL", "Vulkan", "OpenGL", "Metal")
}
_ONNX_TYPES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """A size that varies is its name, or None if it has none."""


def _to_argument(port: Port) -> NodeArg:
    sizes = zip(port.shape or (), port.dimension_names, strict=True)
    return NodeArg(
        port.name,
        f"tensor({_ONNX_TYPES.get(port.dtype.name, port.dtype.name)})",
        [name if isinstance(size, Range) else size for size, name in sizes],
    )


def _device_for(providers: Sequence[Any], provider_options: Any) -> str:
    """The first provider that Strop has. As in ONNX Runtime, CUDA's is passed over without a card."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    apis = {provider: api for api, provider in _GPU_PROVIDERS.items()} | {_CPU: "cpu"}
    usable = [position for position, name in enumerate(names) if name in apis]
    reason = ""
    if usable and apis[names[usable[0]]] == "cuda" and (lack := why_absent("cuda")):
        reason = f" ({lack})"
        del usable[0]
    if not usable:
        raise DeviceError(f"none of the providers {quoted(names)} is available{reason}. Add '{_CPU}'")
    position = usable[0]
    if position > 0:
        warnings.warn(
            f"{quoted(names[:position])} cannot be used{reason}, so the model runs on {names[position]!r}",
            stacklevel=3,
        )
    settings = None if isinstance(providers[position], str) else providers[position][1]
    settings = settings or (provider_options[position] if provider_options else {})
    device = apis[names[position]]
    return f"{device}:{settings['device_id']}" if device == "cuda" and "device_id" in settings else device


class InferenceSession:
    """For programs written against ONNX Runtime.

    Of `sess_options`, only `intra_op_num_threads` has a meaning here. Further keywords go to `strop.compile`:
    without `dims` or `shapes`, each new size of a free dimension is compiled when it first runs.
    """

    def __init__(
        self,
        path_or_bytes: SourceModel,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        # A device that is named overrides them.
        if providers and "device" not in options:
            listed = [providers] if isinstance(providers, str) else providers
            options["device"] = _device_for(listed, provider_options)
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0) or None)
        self.model = compile(path_or_bytes, **options)
        self._dtypes = {port.name: port.dtype for port in self.model.inputs}
        self._output_names = [port.name for port in self.model.outputs]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_to_argument, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_to_argument, self.model.outputs))

    def get_providers(self) -> list[str]:
        gpu = _GPU_PROVIDERS.get(self.model.device.partition(":")[0].removesuffix("-es"))
        return [gpu, _CPU] if gpu else [_CPU]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs of these names, or with none, all of them. A list is taken as its input's type."""
        names = output_names or self._output_names
        if unknown := [name for name in names if name not in self._output_names]:
            raise InputError(
                f"there is no output {unknown[0]!r}. The outputs are: {quoted(self._output_names)}"
            )
        if isinstance(input_feed, Mapping):
            input_feed = {name: self._to_array(name, value) for name, value in input_feed.items()}
        outputs = self.model.run(input_feed)
        return [outputs[name] for name in names]

    def _to_array(self, name: str, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        import numpy as np

        try:
            return np.array(value, self._dtypes.get(name))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the list for input {name!r} is no array of its type: {error}") from None
