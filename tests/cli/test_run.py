from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models as models
from small_models import assert_close, random_array, reference


@pytest.mark.parametrize("compiled", [False, True])
def test_matches_onnx_runtime(cli, compiled):
    model, x = models.classifier(), random_array(1, 3, 12, 12)
    # The names mislead, because files are recognised by content.
    path = models.save(model, "source.strop")
    if compiled:
        cli("compile", path, "-o", path := "compiled.onnx")
    np.save("x.npy", x)
    report = cli.json("run", path, "-i", "x.npy", "-o", "y.npz")
    assert_close(np.load("y.npz")["y"], reference(model, {"x": x})["y"])
    assert (report["compile_ms"] == 0) == compiled
    assert report["run_ms"] > 0


def test_one_file_runs_each_batch_of_its_range(cli):
    model = models.classifier(("batch", 3, 12, 12))
    cli("compile", models.save(model, "m.onnx"), "--dim", "batch=1..8", "-o", "m.strop")
    for batch in range(1, 9):
        np.save("x.npy", x := random_array(batch, 3, 12, 12, seed=batch))
        cli("run", "m.strop", "-i", "x.npy", "-o", "y.npy")
        assert_close(np.load("y.npy"), reference(model, {"x": x})["y"])
    np.save("x.npy", random_array(9, 3, 12, 12))
    assert "1..8" in cli.refusal("run", "m.strop", "-i", "x.npy")


@pytest.mark.parametrize("options", [[], ["--dim", "batch=1..4"]])
def test_shapes_follow_from_the_arrays(cli, options):
    model, x = models.classifier(("batch", 3, None, "width")), random_array(2, 3, 7, 9)
    np.save("x.npy", x)
    cli("run", models.save(model, "m.onnx"), "-i", "x.npy", "-o", "y.npy", *options)
    assert_close(np.load("y.npy"), reference(model, {"x": x})["y"])


@pytest.mark.parametrize(
    "inputs",
    [
        "b.npy a.npy",
        "a=a.npy b=b.npy",
        "a.npy b=b.npy",
        "named.npz",
        "compressed.npz",
        "unnamed.npz",
        "a=named.npz b=fortran.npy",
        "big-endian.npy lr=0.1.npy",
        "a.pb b.pb",
    ],
)
def test_ways_to_give_inputs(cli, inputs):
    a, b = random_array(2, 3, seed=1), random_array(2, 3, seed=2)
    np.save("a.npy", a)
    np.save("lr=0.1.npy", a)
    np.save("b.npy", b)
    np.save("fortran.npy", np.asfortranarray(b))
    np.save("big-endian.npy", b.astype(">f4"))
    np.savez("named.npz", a=a, b=b)
    np.savez_compressed("compressed.npz", a=a, b=b)
    np.savez("unnamed.npz", b, a)
    onnx.save_tensor(onnx.numpy_helper.from_array(a, "a"), "a.pb")
    onnx.save_tensor(onnx.helper.make_tensor("other", onnx.TensorProto.FLOAT, b.shape, b.flatten()), "b.pb")
    options = [word for given in inputs.split() for word in ("-i", given)]
    cli("run", *options, models.save(models.sum_and_difference(), "m.onnx"), "-o", "out.npz")
    outputs = np.load("out.npz")
    assert list(outputs) == ["sum", "difference"]
    np.testing.assert_array_equal(outputs["difference"], b - a)


def test_top_gives_softmax_probabilities_with_labels(cli):
    model, x = models.classifier(), random_array(1, 3, 12, 12)
    np.save("x.npy", x)
    Path("labels.txt").write_bytes(
        b"\xef\xbb\xbf" + b"".join(b"class %d\r\n" % i for i in range(10)) + b"\r\n"
    )
    scores = reference(model, {"x": x})["y"][0]
    best = np.argsort(-scores)[:3].tolist()
    command = ["run", models.save(model, "m.onnx"), "-i", "x.npy", "--top", 3, "--labels", "labels.txt"]

    top = cli.json(*command)["top"]
    assert [(entry["index"], entry["label"]) for entry in top] == [(i, f"class {i}") for i in best]
    expected = (np.exp(scores) / np.exp(scores).sum())[best]
    np.testing.assert_allclose([entry["probability"] for entry in top], expected, rtol=1e-4)
    lines = cli(*command).stdout.splitlines()
    assert lines[0].split() == [f"{top[0]['probability']:.2%}", str(best[0]), "class", str(best[0])]
    assert "compile" in lines[-1]

    Path("labels.txt").write_text("cat\ndog\n")
    assert "2 labels" in cli.refusal(*command)


def save_photo():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    header = np.array([54 + pixels.size, 0, 54, 40, 4, 3, 24 << 16 | 1, 0, 0, 0, 0, 0, 0], "<u4")
    Path("photo.bmp").write_bytes(b"BM" + header.tobytes() + pixels[::-1, :, ::-1].tobytes())
    return pixels


def test_an_image_is_normalised(cli):
    pixels = save_photo()
    models.save(models.unary("Neg", ("n", 3, "h", "w")), "m.onnx")
    cli("run", "m.onnx", "-i", "photo.bmp", "--normalize", "imagenet", "-o", "y.npy")
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_close(-np.load("y.npy"), expected.transpose(2, 0, 1)[None].astype(np.float32))


@pytest.mark.parametrize("frames", ["x:u8,nhwc,bgr", "bgr,f32"])
def test_a_saved_model_knows_which_frames_it_takes(cli, frames):
    pixels = save_photo()
    models.save(models.unary("Neg", (1, 3, "h", "w")), "m.onnx")
    options = ["--dim", "h=1..8", "--dim", "w=1..8", "--normalize", "imagenet"]
    cli("compile", "m.onnx", "--input-format", frames, *options, "-o", "m.strop")
    assert len(cli.json("inspect", "m.strop", "--show", "plan")["programs"][0]["kernels"]) == 1
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for model in (["m.strop"], ["m.onnx", "--input-format", frames, *options]):
        cli("run", *model, "-i", "photo.bmp", "-o", "y.npy")
        assert_close(-np.load("y.npy"), expected.transpose(2, 0, 1)[None].astype(np.float32))
    assert "compiled in" in cli.refusal("run", "m.strop", "-i", "photo.bmp", "--mean", "0.5")
    assert "--input-format" in cli("compile", "m.onnx", *options, "-o", "m.strop", status=2).stderr


def test_a_chosen_tensor_whose_size_depends_on_data(cli):
    nodes = [onnx.helper.make_node("NonZero", ["x"], ["at"]), onnx.helper.make_node("Twiddle", ["z"], ["y"])]
    model = [models.save(models.make_model(nodes, {"z": [1], "x": [4]}, {"y": [1]}), "m.onnx")]
    model += ["--output-tensor", "at"]
    for x in ([0, 5, 0, 7], [0, 0, 0, 0]):
        np.savez("in.npz", x=np.float32(x), z=np.float32([1]))
        report = cli.json("run", *model, "-i", "in.npz", "-o", "at.npy", "--top", 3)
        np.testing.assert_array_equal(np.load("at.npy"), np.nonzero(x), strict=True)
        assert len(report["top"]) == report["outputs"][0]["shape"][1] == np.count_nonzero(x)
    assert cli.json("bench", *model, "--seconds", 0.01)["results"][0]["runs"] > 0
    assert "sets NonZero_0" in cli("inspect", *model, "--show", "plan").stdout


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_half_precision_files(cli, kind):
    x = random_array(5).astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
    np.save("x.npy", x)
    onnx.save_tensor(onnx.helper.make_tensor("x", kind, x.shape, x), "x.pb")
    for file in ("x.npy", "x.pb"):
        cli("run", models.save(models.unary("Neg", (5,), kind), "m.onnx"), "-i", file, "-o", "y.npy")
        assert np.load("y.npy").view(x.dtype).tolist() == (-x).tolist()


def test_the_same_bits_at_any_thread_count(cli):
    models.save(models.classifier((2, 3, 40, 40)), "m.onnx")
    np.save("x.npy", random_array(2, 3, 40, 40))
    results = set()
    for threads in (1, 2, 3):
        report = cli.json("run", "m.onnx", "-i", "x.npy", "-o", "y.npy", "--threads", threads)
        assert report["threads"] == threads
        results.add(Path("y.npy").read_bytes())
    assert len(results) == 1


def test_a_precision_that_the_device_lacks_is_said(cli):
    np.save("x.npy", random_array(4))
    done = cli("run", models.save(models.unary("Relu", (4,)), "m.onnx"), "-i", "x.npy", "--precision", "f16")
    assert "computes in f32" in done.stderr
