"""Opening a source model with its options: now, again later, or in another process."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from strop import _pytorch
from strop._arguments import FilePath, to_names, to_path
from strop._errors import InputError
from strop._shapes import Dims, Shapes, Sizes, to_sizes

if TYPE_CHECKING:
    from strop._compiler import Options, Source
    from strop._pytorch.calling import Calling


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, recognised without importing `onnx`."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


class TorchModel(Protocol):
    """A `torch.nn.Module` or a traced function, or a `torch.export.ExportedProgram`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


SourceModel: TypeAlias = FilePath | bytes | bytearray | memoryview | ModelProto | TorchModel
Formats: TypeAlias = tuple[list[str], list[float], list[float]]


def _to_reals(given: Any, option: str) -> list[float]:
    if given is None:
        return []
    try:
        return [float(each) for each in (given if isinstance(given, Iterable) else [given])]
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{option} must be a number, or one for each channel, but is {given!r}") from None


def _to_formats(given: object, mean: object, std: object) -> Formats:
    expectation = "input_formats must be such as {'x': 'u8,nhwc,bgr'}"
    if isinstance(given, Mapping):
        texts = to_names(given.values(), expectation)
        formats = [f"{name}:{text}" for name, text in zip(given, texts, strict=True)]
    else:
        formats = to_names(given, expectation)
    return formats, _to_reals(mean, "mean"), _to_reals(std, "std")


@dataclass(frozen=True)
class Settings:
    """The compiler's options as plain values, which can be pickled."""

    sizes: Sizes
    device: str = "cpu"
    cache: bool = False
    precision: str = "f32"
    outputs: Sequence[str] = ()
    formats: Formats = ([], [], [])
    targets: Sequence[str] = ()
    tuned: bool = False
    signature: str = ""

    def options(self) -> Options:
        from strop import _compiler

        options = _compiler.options(
            self.sizes, [*self.targets], self.device, self.cache, [*self.outputs], self.formats
        )
        options.signature = self.signature
        options.precision = self.precision
        options.use_tuning = self.tuned
        return options


def to_settings(
    *,
    device: str,
    shapes: Shapes | None,
    dims: Dims | None,
    precision: str,
    signature: object,
    outputs: object,
    input_formats: object,
    mean: object,
    std: object,
    targets: object = None,
    cache: bool = True,
    tuned: bool = False,
) -> Settings:
    """Checks the options that `compile` and `tune` share, and warns if the device lacks the precision."""
    if precision not in ("f32", "tf32", "f16"):
        raise InputError(f"precision must be 'f32', 'tf32' or 'f16', but is {precision!r}")
    if not isinstance(signature, str | None):
        raise InputError(f"signature must be a name, but is {signature!r}")
    settings = Settings(
        sizes=to_sizes(shapes, dims),
        device=device,
        cache=bool(cache),
        precision=precision,
        outputs=to_names(outputs, "outputs must be the names of tensors"),
        formats=_to_formats(input_formats, mean, std),
        targets=to_names(targets, "targets must be names such as 'aarch64'"),
        tuned=bool(tuned),
        signature=signature or "",
    )
    for note in settings.options().precision_notes(device):
        warnings.warn(note, stacklevel=3)
    return settings


def _versions(files: Sequence[FilePath]) -> list[tuple[int, int]] | None:
    try:
        return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    except OSError:
        return None


@dataclass(frozen=True)
class Recipe:
    """How to open a source model again, so that it need not stay mapped. It can be pickled."""

    settings: Settings
    name: str
    contents: bytes | None = None
    files: Sequence[FilePath] = ()
    """Without `contents`: the model's, and then those of its weights."""
    versions: list[tuple[int, int]] | None = None
    calling: Calling | None = None
    """How a PyTorch model is called."""
    origin: FilePath | None = None
    """The `.pt2` file that it was converted from."""
    folder: object = None
    """The temporary folder of `files`, which lasts as long as this does."""

    def open(self) -> Source:
        from strop import _compiler

        if self.contents is not None:
            return _compiler.open_bytes(self.contents, self.name, self.settings.options())
        if _versions(self.files) != self.versions:
            raise InputError(f"{self.name} has changed or gone since it was compiled. Compile it again")
        return _compiler.open_path(self.files[0], self.settings.options())

    def to_travel(self, source: Source) -> Recipe:
        """One that needs no file, unless the weights lie in files of their own."""
        if self.contents is not None or len(self.files) > 1:
            return replace(self, calling=None, folder=None)
        return replace(self, contents=source.contents, files=())


def _open_pytorch(model: object, settings: Settings, examples: _pytorch.Examples) -> tuple[Source, Recipe]:
    converted = _pytorch.to_onnx(model, examples, settings.sizes)
    settings = replace(settings, sizes=converted.sizes)
    if converted.is_large():
        folder, path = converted.write()
        source, recipe = open_source(path, settings)
        recipe = replace(recipe, folder=folder)
    else:
        recipe = Recipe(settings, converted.name, converted.to_bytes())
        source = recipe.open()
    return source, replace(
        recipe,
        calling=None if settings.outputs else converted.calling,
        origin=os.path.abspath(model) if isinstance(model, str | os.PathLike) else None,
    )


def open_source(
    model: SourceModel, settings: Settings, examples: _pytorch.Examples | None = None
) -> tuple[Source, Recipe]:
    from strop import _compiler

    examples = examples or _pytorch.Examples()
    if _pytorch.is_pytorch(model):
        return _open_pytorch(model, settings, examples)
    if isinstance(model, str | os.PathLike):
        source = _compiler.open_path(to_path(model), settings.options())
        examples.refuse_for(source.name)
        files: list[FilePath] = [os.path.abspath(model), *source.external_files]
        return source, Recipe(settings, source.name, None, files, _versions(files))
    if isinstance(model, bytes | bytearray | memoryview):
        recipe = Recipe(settings, "<bytes>", bytes(model))
    elif isinstance(model, ModelProto):
        recipe = Recipe(settings, "<ModelProto>", model.SerializeToString())
    else:
        raise InputError(
            "the model must be a path, bytes or an onnx.ModelProto, or PyTorch's module or exported program, "
            f"but is a {type(model).__name__}"
        )
    source = recipe.open()
    examples.refuse_for(source.name)
    return source, recipe
