import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import small_models as models
from small_models import FOREIGN_TARGET, NATIVE_TARGET, assert_close, random_array, reference

import strop

X = random_array(1, 3, 12, 12)
FIXED = models.classifier()
FREE = models.classifier(("batch", 3, 12, 12))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_model_is_a_path_bytes_or_a_proto():
    path = models.save(FIXED, "m.onnx")
    for source in (path, Path(path), FIXED.SerializeToString(), FIXED):
        assert_close(strop.compile(source)(X), reference(FIXED, {"x": X})["y"])


@pytest.mark.parametrize(
    "sizes", [{"dims": {"batch": strop.Range(1, 8)}}, {"shapes": {"x": (strop.Range(1, 8), 3, 12, 12)}}]
)
def test_one_saved_model_runs_each_batch_of_its_range(sizes):
    strop.compile(FREE, **sizes).save("m.strop")
    model = strop.load("m.strop", threads=2)
    assert model.outputs[0].shape == (strop.Range(1, 8), 10)
    for batch in range(1, 9):
        x = random_array(batch, 3, 12, 12, seed=batch)
        assert_close(model(x), reference(FREE, {"x": x})["y"])
    with pytest.raises(strop.InputError, match=r"1\.\.8"):
        model(random_array(9, 3, 12, 12))


def test_a_fixed_dimension_is_enforced():
    with pytest.raises(strop.InputError, match="'x'"):
        strop.compile(FREE, dims={"batch": 2})(X)


def test_a_free_dimension_is_compiled_once_for_each_size(caplog):
    model = strop.compile(FREE)
    assert model.inputs[0].shape == ("batch", 3, 12, 12)
    assert not caplog.records
    inputs = [random_array(batch, 3, 12, 12) for batch in (2, 2, 3, 2, 3)]
    with ThreadPoolExecutor(3) as pool:
        for x, y in zip(inputs, pool.map(model, inputs), strict=True):
            assert_close(y, reference(FREE, {"x": x})["y"])
    assert [record.name for record in caplog.records] == ["strop", "strop"]
    assert "(3, 3, 12, 12)" in caplog.text
    for wrong in (random_array(4, 3, 12, 13), random_array(4), np.float32(1), [1.0]):
        with pytest.raises(strop.InputError, match="'x'"):
            model(wrong)
    for action in (lambda: model.save("m.strop"), model.bench):
        with pytest.raises(strop.InputError, match="'batch'"):
            action()


def test_a_range_beside_a_free_dimension_stays_a_range(caplog):
    source = models.classifier(("batch", 3, 12, "width"))
    model = strop.compile(source, dims={"batch": strop.Range(1, 4)})
    for batch in (1, 4):
        x = random_array(batch, 3, 12, 7)
        assert_close(model(x), reference(source, {"x": x})["y"])
    assert len(caplog.records) == 1


def test_a_free_dimension_is_an_error_without_recompiling():
    with pytest.raises(strop.InputError, match=r"'batch'.*dims="):
        strop.compile(FREE, recompile=False)


def test_later_compiles_use_the_model_as_it_was_given(monkeypatch):
    model = strop.compile(models.save(models.classifier(("n", 3, 12, 12)), "m.onnx", external=True))
    Path("m.onnx").write_bytes(b"")
    monkeypatch.chdir("..")
    assert_close(model(X), reference(FIXED, {"x": X})["y"])


def test_a_model_for_another_processor_saves_but_does_not_run():
    model = strop.compile(FIXED, targets=[FOREIGN_TARGET])
    model.save("foreign.strop")
    for action in (lambda: model(X), lambda: strop.load("foreign.strop")):
        with pytest.raises(strop.DeviceError, match=NATIVE_TARGET):
            action()
    strop.compile(FIXED, targets=[FOREIGN_TARGET, NATIVE_TARGET]).save("both.strop")
    assert_close(strop.load("both.strop")(X), reference(FIXED, {"x": X})["y"])


def test_a_loaded_model_may_be_saved_over_its_own_file():
    strop.compile(FIXED).save("m.strop")
    model = strop.load("m.strop")
    model.save("m.strop")
    np.testing.assert_array_equal(model(X), strop.load("m.strop")(X))


def test_saving_never_replaces_the_source():
    model = strop.compile(models.save(models.classifier(), "m.onnx", external=True))
    for path in ("m.onnx", "weights.bin"):
        with pytest.raises(strop.InputError, match="overwrite"):
            model.save(path)
    with pytest.raises(strop.ResourceError, match="absent"):
        model.save("absent/m.strop")


@pytest.mark.parametrize("open_model", [strop.compile, strop.load])
def test_a_file_that_is_no_model_is_named_for_what_it_is(open_model):
    with pytest.raises(strop.Error, match=r"absent\.onnx"):
        open_model("absent.onnx")
    for contents, word in models.FOREIGN_FILES.values():
        Path("m").write_bytes(contents)
        with pytest.raises(strop.ModelError, match=word):
            open_model("m")


def test_damaged_and_mistaken_files():
    strop.compile(models.save(FIXED, "m.onnx")).save("m.strop")
    with pytest.raises(strop.ModelError, match=r"strop\.compile"):
        strop.load("m.onnx")
    with pytest.raises(strop.ModelError, match=r"strop\.load"):
        strop.compile("m.strop")
    with pytest.raises(strop.ModelError, match="truncated"):
        strop.compile(FIXED.SerializeToString()[:700])
    Path("damaged.strop").write_bytes(Path("m.strop").read_bytes()[:-9] + b"\xa5" * 9)
    with pytest.raises(strop.ModelError, match="damaged"):
        strop.load("damaged.strop")


@pytest.mark.parametrize("shape", [(2,), ("n",)])
def test_unsupported_operators_are_listed_at_once(shape):
    with pytest.raises(strop.UnsupportedError, match=r"Frobnicate.*Twiddle"):
        strop.compile(models.unsupported(shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:7"}, "cuda:7"),
        ({"device": "cuda:7", "targets": ["aarch64"]}, "cuda:7"),
        ({"targets": ["z80"]}, "z80"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"precision": "f8"}, "f8"),
        ({"dims": {"bach": 1}}, "'bach'.*'batch'"),
        ({"dims": {"batch": -1}}, "'batch'.*-1"),
        ({"dims": {"batch": (1, 8)}}, "'batch'"),
        ({"shapes": {"image": (1, 3, 12, 12)}}, "'image'.*'x'"),
        ({"shapes": {"x": (1, 4, 12, 12)}}, "'x'"),
        ({"shapes": (1, 3, 12, 12)}, "dict"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(strop.Error, match=message):
        strop.compile(FREE, **options)


def test_a_backwards_range_and_a_model_of_the_wrong_type():
    with pytest.raises(strop.InputError, match="at least 8"):
        strop.Range(8, 1)
    with pytest.raises(strop.InputError, match="int"):
        strop.compile(7)


def test_a_precision_that_the_device_lacks_warns():
    with pytest.warns(UserWarning, match="computes in f32"):
        strop.compile(FREE, precision="f16")


def test_devices_and_version_are_those_of_the_command(cli):
    listed = cli.json("devices")["devices"]
    assert [(device.id, device.name) for device in strop.devices()] == [(d["id"], d["name"]) for d in listed]
    assert cli("--version").stdout.split() == ["strop", strop.__version__]


@pytest.mark.linux
def test_running_a_saved_model_loads_no_compiler():
    strop.compile(FIXED).save("m.strop")
    script = f"""
import sys
sys.path.insert(0, {str(Path(strop.__file__).parent.parent)!r})
import strop
assert "numpy" not in sys.modules
import numpy
strop.load("m.strop")(numpy.ones({X.shape}, "f4"))
assert not {{"onnx", "torch", "strop._compiler"}} & set(sys.modules)
assert "libstrop_compiler" not in open("/proc/self/maps").read()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("opener", [strop.compile, strop.load])
def test_a_path_that_no_file_can_have(opener):
    with pytest.raises(strop.InputError, match="NUL"):
        opener("model\0.onnx")


@pytest.mark.linux
def test_a_path_need_not_be_utf8():
    path = os.fsdecode(b"m\xff")
    strop.compile(models.save(FIXED, f"{path}.onnx")).save(f"{path}.strop")
    model = strop.load(f"{path}.strop")
    assert r"m\xff.strop" in repr(model)
    assert_close(model(X), reference(FIXED, {"x": X})["y"])
