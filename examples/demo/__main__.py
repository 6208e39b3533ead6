"""Classifies a photograph with the `strop` command, then times the model."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

from . import assets
from .resnet import CLASSES

IMAGE_FITTING = ("--resize", "crop", "--normalize", "imagenet")


def existing_file(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.is_file():
        sys.exit(f"error: {path}: there is no such file. A relative path starts at {Path.cwd()}.")
    return path


def show_and_run(*command: str | Path) -> None:
    print(f"\n$ {shlex.join(map(str, command))}", flush=True)
    status = subprocess.run(command, check=False).returncode
    if status != 0:
        sys.exit(status)


def has_imagenet_classes(strop: Path, model: Path) -> bool:
    """A model that Strop refuses has none; running it then says why."""
    summary = subprocess.run([strop, "inspect", model, "--json"], capture_output=True, check=False)
    outputs = json.loads(summary.stdout)["outputs"] if summary.returncode == 0 else []
    return any(CLASSES in (output["shape"] or ()) for output in outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strop", type=Path, required=True, help="the executable")
    parser.add_argument("--folder", type=Path, required=True, help="where the model and labels are kept")
    parser.add_argument("--model", type=existing_file, help="default: a trained ResNet-18")
    parser.add_argument("--image", type=existing_file, help="default: a cat")
    parser.add_argument("--labels", type=existing_file, help="one name a line; default: ImageNet's")
    arguments = parser.parse_args()

    model = arguments.model or assets.model(arguments.folder)
    labels = arguments.labels
    if not labels and has_imagenet_classes(arguments.strop, model):
        labels = assets.labels(arguments.folder)
    inputs = ("-i", arguments.image or assets.photograph(), *IMAGE_FITTING)

    show_and_run(
        arguments.strop, "run", model, *inputs, "--top", "5", *(("--labels", labels) if labels else ())
    )
    show_and_run(arguments.strop, "bench", model, *inputs, "--seconds", "1")


if __name__ == "__main__":
    main()
