"""Batch inference with Ray Data: `batch_inference.py MODEL.onnx INPUTS.npy OUTPUTS.npy`.

The model has one input, whose first dimension is the batch. It is compiled once, here. Ray pickles it for
each worker, which loads it at its first run. Set RAY_ADDRESS to use a cluster.
"""

import sys
from typing import Any

import numpy as np
import ray

import strop

BATCH = 8


class Predictor:
    def __init__(self, model: strop.Model) -> None:
        self.model = model

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        outputs = self.model.run({self.model.inputs[0].name: batch["data"]})
        return {"output": next(iter(outputs.values()))}


def main(model_path: str, inputs_path: str, outputs_path: str) -> None:
    inputs = np.load(inputs_path)
    # A range serves the last, shorter batch. Each worker has one core, and so takes one thread.
    model = strop.compile(model_path, threads=1, shapes={"": (strop.Range(1, BATCH), *inputs.shape[1:])})

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    results = ray.data.from_numpy(inputs).map_batches(
        Predictor, fn_constructor_args=(model,), batch_size=BATCH
    )
    np.save(outputs_path, np.concatenate([batch["output"] for batch in results.iter_batches()]))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
