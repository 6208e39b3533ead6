"""The demo's model, labels and photograph. What could not be downloaded is tried again the next time."""

import importlib.metadata
import json
from pathlib import Path

import huggingface_hub as hub
from safetensors.numpy import load_file

from .resnet import resnet18, seeded_weights

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"
LABELS_REPOSITORY = "microsoft/resnet-50"


def model(folder: Path) -> Path:
    trained = folder / "resnet18.onnx"
    if trained.exists():
        return trained
    if downloaded := _download(WEIGHTS_REPOSITORY, "model.safetensors"):
        parameters = load_file(downloaded)
        network = resnet18(lambda name, shape: parameters[name].reshape(shape))
        return _write(trained, network.SerializeToString())
    print("Using seeded random weights instead: the time is real, but the classes mean nothing.")
    return _write(folder / "resnet18-seeded.onnx", resnet18(seeded_weights()).SerializeToString())


def labels(folder: Path) -> Path | None:
    path = folder / "imagenet-labels.txt"
    if path.exists():
        return path
    if downloaded := _download(LABELS_REPOSITORY, "config.json"):
        names = json.loads(downloaded.read_bytes())["id2label"]
        return _write(path, "".join(f"{names[str(number)]}\n" for number in range(len(names))).encode())
    print("Classes are shown by number.")
    return None


def photograph() -> Path:
    """Chelsea the cat, by Stefan van der Walt (CC0)."""
    return Path(str(importlib.metadata.distribution("scikit-image").locate_file("skimage/data/chelsea.png")))


def _download(repository: str, name: str) -> Path | None:
    cached = hub.try_to_load_from_cache(repository, name)
    if isinstance(cached, str):
        return Path(cached)
    print(f"Downloading {name} of {repository}")
    try:
        # This fails at once with no network, where the download would keep retrying.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # the hub's errors and its HTTP client's have no narrower base in common
        print(f"Could not download it: {error}")
        return None


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    return partial.replace(path)
