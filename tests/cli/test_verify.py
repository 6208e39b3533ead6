import json

import numpy as np
import small_models as models


def test_a_healthy_model_passes(cli):
    models.save(models.classifier(("batch", 3, 12, 12)), "m.onnx")
    report = cli.json("verify", "m.onnx", "--dim", "batch=1..2")
    assert (report["ok"], report["first"]) == (True, None)
    assert all(kernel["error"] <= kernel["tolerance"] for kernel in report["kernels"])
    cli("compile", "m.onnx", "--dim", "batch=1", "-o", "m.strop")
    assert "source model" in cli.refusal("verify", "m.strop")


def test_a_nan_is_named_with_exit_status_1(cli):
    models.save(models.unary("Log", (3,)), "m.onnx")
    np.save("good.npy", np.array([1, 2, 0], np.float32))
    np.save("bad.npy", np.array([1, -2, 3], np.float32))
    assert "agrees" in cli("verify", "m.onnx", "-i", "good.npy").stdout
    assert "NaN" in cli("verify", "m.onnx", "-i", "bad.npy", status=1).stdout
    report = json.loads(cli("verify", "m.onnx", "-i", "bad.npy", "--json", status=1).stdout)
    assert (report["ok"], report["first"]["verdict"], report["first"]["nodes"]) == (False, "nan", ["Log_0"])
