from pathlib import Path

import numpy as np
import pytest
import small_models as models
from small_models import FOREIGN_TARGET, NATIVE_TARGET, assert_close, random_array, reference

X = random_array(1, 3, 12, 12)


def run(cli, *options):
    """Whether the cache had m.onnx, and its output."""
    np.save("x.npy", X)
    return cli.json("run", "m.onnx", "-i", "x.npy", "-o", "y.npy", *options)["from_cache"], np.load("y.npy")


def test_several_targets_make_one_file(cli):
    model = models.classifier()
    targets = [FOREIGN_TARGET, NATIVE_TARGET]
    options = [word for target in [*targets, NATIVE_TARGET] for word in ("--target", target)]
    report = cli.json("compile", *options, models.save(model, "m.onnx"), "-o", "m.strop")
    assert report["bytes"] == Path("m.strop").stat().st_size
    assert cli.json("inspect", "m.strop")["targets"] == targets
    np.save("x.npy", X)
    assert cli.json("run", "m.strop", "-i", "x.npy", "-o", "y.npy")["target"] == NATIVE_TARGET
    assert_close(np.load("y.npy"), reference(model, {"x": X})["y"])


def test_a_file_for_another_processor_names_the_target_to_add(cli):
    cli("compile", models.save(models.classifier(), "m.onnx"), "--target", FOREIGN_TARGET, "-o", "m.strop")
    assert f"--target {NATIVE_TARGET}" in cli.refusal("bench", "m.strop")


@pytest.mark.parametrize("external", [False, True])
def test_the_cache_hits_until_the_weights_change(cli, external):
    for seed in (1, 2):
        Path("weights.bin").unlink(missing_ok=True)
        models.save(models.classifier(seed=seed), "m.onnx", external=external)
        for expected_hit in (False, True):
            hit, y = run(cli)
            assert hit == expected_hit
            assert_close(y, reference(models.classifier(seed=seed), {"x": X})["y"])


def test_the_cache_is_keyed_by_the_options_that_change_the_code(cli):
    models.save(models.classifier(("batch", 3, 12, 12)), "m.onnx")
    variants = [
        [],
        ["--dim", "batch=1..2"],
        ["--dim", "batch=1..3"],
        ["--target", NATIVE_TARGET, "--target", FOREIGN_TARGET],
    ]
    assert [run(cli, *options)[0] for options in variants] == [False] * len(variants)
    assert [run(cli, *options, "--threads", 3)[0] for options in variants] == [True] * len(variants)


def test_no_cache_neither_reads_nor_writes(cli, cache_folder):
    models.save(models.classifier(), "m.onnx")
    run(cli, "--no-cache")
    assert not [path for path in cache_folder.rglob("*") if path.is_file()]
    run(cli)
    assert not run(cli, "--no-cache")[0]


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"\xa5" * 9]
)
def test_a_damaged_cache_entry_is_compiled_again(cli, cache_folder, damage):
    models.save(models.classifier(), "m.onnx")
    _, expected = run(cli)
    entry = max(
        (path for path in cache_folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    entry.write_bytes(damage(entry.read_bytes()))
    hit, y = run(cli)
    assert not hit
    np.testing.assert_array_equal(y, expected)
    assert run(cli)[0]


def test_a_cache_that_cannot_be_written_is_no_obstacle(cli, monkeypatch):
    model = models.classifier()
    monkeypatch.setenv("STROP_CACHE_DIR", f"{models.save(model, 'm.onnx')}/not-a-folder")
    assert_close(run(cli)[1], reference(model, {"x": X})["y"])
