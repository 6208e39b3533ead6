"""Writes classifiers as ONNX: `python -m bench.export FOLDER legacy/resnet18 dynamo-dynamic/resnet50@160`."""

import argparse
import tempfile
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx
import torch

from .models import BATCH_NAME, EXPORTERS, INPUT_NAME, ModelFile
from .networks import classifier

_cached_classifier = lru_cache(maxsize=1)(classifier)


def export(file: ModelFile, folder: Path) -> None:
    network, origin = _cached_classifier(file.network, file.size)
    # An example batch of 1 would be taken for a constant.
    example = torch.zeros(file.input_shape(2 if file.dynamic else 1))
    destination = file.path(folder)
    destination.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        written = Path(scratch, destination.name)
        torch.onnx.export(
            network, (example,), written, input_names=[INPUT_NAME], output_names=["y"], **_options(file)
        )
        _record_origin(written, origin)
        # The model comes last, so that one which exists has its weights beside it.
        for weights in Path(scratch).glob("*.data"):
            weights.replace(destination.with_name(weights.name))
        written.replace(destination)
    print(f"Wrote {destination} ({origin} weights)", flush=True)


def _options(file: ModelFile) -> dict[str, Any]:
    if file.exporter == "legacy":
        axes = {INPUT_NAME: {0: BATCH_NAME}, "y": {0: BATCH_NAME}}
        return {"dynamo": False, "dynamic_axes": axes if file.dynamic else None}
    shapes = ({0: torch.export.Dim(BATCH_NAME)},)
    return {"dynamo": True, "dynamic_shapes": shapes if file.dynamic else None, "verbose": False}


def _record_origin(path: Path, origin: str) -> None:
    model = onnx.load(path, load_external_data=False)
    model.metadata_props.add(key="weights", value=origin)
    path.write_bytes(model.SerializeToString())


def _model_file(text: str) -> ModelFile:
    form, name = text.split("/")
    exporter = form.removesuffix("-dynamic")
    if exporter not in EXPORTERS:
        raise ValueError(text)
    return ModelFile(name, exporter, dynamic=form != exporter)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="+", type=_model_file, metavar="FORM/NAME")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.simplefilter("ignore", FutureWarning)
    for file in arguments.files:
        export(file, arguments.folder)


if __name__ == "__main__":
    main()
