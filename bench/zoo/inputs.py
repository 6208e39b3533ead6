"""Photographs, a scanned page, recorded speech and English text."""

import wave

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer

from .files import from_hub, from_wheel

SAMPLE_RATE = 16000
PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png")

_TEXT = (
    "The harbour was quiet that morning, and the first ferry left before the fog had lifted. "
    "A heron stood on the breakwater while two children counted the boats, lost count, and began again. "
    "By noon the market had sold its mackerel, and somebody was painting the door of the lighthouse green. "
)


def picture(name: str) -> Image.Image:
    """One of scikit-image's samples."""
    return Image.open(from_wheel("scikit-image==0.26.0", f"skimage/data/{name}")).convert("RGB")


def planes(
    image: Image.Image, height: int, width: int, mean: float = 0, std: float = 1
) -> NDArray[np.float32]:
    """A batch of one RGB image, channels first. `mean` and `std` are on 0..1."""
    pixels = np.asarray(image.convert("RGB").resize((width, height)), np.float32) / 255
    return np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1)[None], np.float32)


def speech() -> NDArray[np.float32]:
    """Thirty seconds of a conversation: pyannote.audio's sample."""
    with wave.open(str(from_wheel("pyannote.audio==4.2.0", "pyannote/audio/sample/sample.wav"))) as file:
        return np.asarray(np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768, np.float32)


def tokens(repository: str, count: int) -> NDArray[np.int64]:
    """A batch of one text, as that model's tokenizer cuts it."""
    tokenizer = Tokenizer.from_file(str(from_hub(repository, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(count)
    return np.array([tokenizer.encode(_TEXT * (1 + count // 40)).ids[:count]], np.int64)
