"""Tiny made-up files and values, under the names that the manual's snippets use."""

import numpy as np
import small_models as models
from onnx import helper
from PIL import Image

CLASSES = 1000
IMAGE = models.random_array(1, 3, 224, 224)


def classifier(shape=IMAGE.shape, names=("x", "y")):
    nodes = [
        helper.make_node("Conv", [names[0], "filters"], ["mapped"], strides=[16, 16]),
        helper.make_node("GlobalAveragePool", ["mapped"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("MatMul", ["features", "head"], [names[1]]),
    ]
    weights = {"filters": models.random_array(4, 3, 1, 1), "head": models.random_array(4, CLASSES)}
    return models.make_model(nodes, {names[0]: shape}, {names[1]: (shape[0], CLASSES)}, weights)


def onnx_models():
    return {
        "net": classifier(),
        "faces": classifier(),
        "resnet18": classifier(names=("image", "logits")),
        "batched": classifier(("batch", *IMAGE.shape[1:])),
        "ocr": classifier((1, 3, 48, "width")),
        "minilm": models.from_text(
            "(int64[batch_size, sequence_length] ids) => (float[batch_size, sequence_length] y)",
            "y = Cast<to = 1>(ids)",
        ),
        "decoder": models.from_text(
            "(float[batch, 1] token, float[batch, past_length] past) => (logits, present)",
            "present = Concat<axis = 1>(past, token)  logits = ReduceMax<axes = [1]>(present)",
        ),
    }


def tflite_models():
    # Not above, since the environment that has PyTorch need not have LiteRT.
    import tflite_models as lite

    def means(shape, axes):
        codes = lite.given(np.zeros(shape, np.int8), 0.1, -5)
        return lite.single(
            "MEAN", [codes, lite.i32(axes)], lite.options("Reducer"), lite.result(np.int8, 0.1)
        )

    wake = lite.Model()
    graph, resource = wake.main, lite.result(name="past", type=lite.schema.TensorType.RESOURCE)
    past = graph.apply("VAR_HANDLE", [], lite.options("VarHandle", container="", sharedName="past"), resource)
    before = graph.apply("READ_VARIABLE", [past], None, lite.result(shape=[1, 4]))
    frame = lite.given(lite.reals(1, 4), name="frame")
    scores = graph.apply(
        "ADD", [before, frame], lite.options("Add"), lite.result(name="scores", shape=[1, 4])
    )
    graph.apply("ASSIGN_VARIABLE", [past, scores], results=[])
    graph.output(scores)
    return {"mobilenet": means((1, 8, 8, 3), [1, 2]), "keywords": means((1, 4), [0]), "wake": wake}


def write_files(folder, code):
    """`code` is what will use them."""
    for name, model in onnx_models().items():
        models.save(model, folder / f"{name}.onnx")
    if ".tflite" in code:
        for name, model in tflite_models().items():
            (folder / f"{name}.tflite").write_bytes(bytes(model))
    np.save(folder / "x.npy", IMAGE)
    for name in ("cat.jpg", "photo.png"):
        Image.new("RGB", (300, 260), "orange").save(folder / name)
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    (folder / "imagenet-labels.txt").write_text("".join(f"class {number}\n" for number in range(CLASSES)))


def values():
    """What a Python snippet may use without defining it."""
    return {
        "x": IMAGE.copy(),
        "buffer": np.empty((1, CLASSES), np.float32),
        "tokens": models.random_array(3, 1, 1),
        "features": models.random_array(1, 4),
        "frames": models.random_array(3, 1, 4),
    }


def pytorch_values(torch):
    class Net(torch.nn.Module):
        def forward(self, x):
            return x.relu()

    return {"torch": torch, "module": Net().eval(), "x": torch.ones(2, 3, 224, 224)}
