"""Strop's answers against ONNX Runtime's, and against its own at other numbers of threads."""

from dataclasses import dataclass
from pathlib import Path

import strop

from .engines import ENGINES, REFERENCE, random_input
from .models import BATCH_NAME, ModelFile
from .stats import TOLERANCE, relative_error

THREADS = (1, 2, 3)
LARGEST_BATCH = 8


@dataclass(frozen=True)
class Answer:
    model: str
    exporter: str
    largest_batch: int
    relative_error: float  # the worst of any image in any batch
    same_bits: bool

    @property
    def passed(self) -> bool:
        return self.relative_error <= TOLERANCE and self.same_bits


def check_answers(file: ModelFile, folder: Path, scratch: Path) -> Answer:
    """One compilation, saved and loaded again, serves every batch and number of threads."""
    saved = scratch / "answers.strop"
    dims = {BATCH_NAME: strop.Range(1, LARGEST_BATCH)} if file.dynamic else None
    strop.compile(file.path(folder), dims=dims).save(saved)
    models = [strop.load(saved, threads=threads) for threads in THREADS]
    reference = ENGINES[REFERENCE]()(file.path(folder), 1)

    largest_batch = LARGEST_BATCH if file.dynamic else 1
    errors = []
    same_bits = True
    for batch in range(1, largest_batch + 1):
        x = random_input(file.input_shape(batch))
        outputs = [model(x) for model in models]
        errors += [relative_error(*pair) for pair in zip(outputs[0], reference(x), strict=True)]
        same_bits &= len({output.tobytes() for output in outputs}) == 1
    return Answer(file.name, file.exporter, largest_batch, max(errors), same_bits)
