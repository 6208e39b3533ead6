import json
import os
import signal
import subprocess

import numpy as np
import onnx
import processes
import pytest
import small_models as models
import tested_devices

import strop

X = models.random_array(1, 32, 14, 14)
# A busy machine, or a driver with a cold cache, may need all of a short budget for the untuned model.
BUDGETS = (4, 20, 90)


def assert_right(compiled, path):
    models.assert_close(compiled(X), models.reference(onnx.load(path), {"x": X})["y1"])


@pytest.mark.parametrize("api", ["cpu", "opencl", "vulkan", "opengl"])
def test_the_named_device_is_tuned(cli, tmp_path, api):
    device = tested_devices.resolve(api)
    source = models.convolutions(1, 8, 8)
    path = models.save(source, "m.onnx")
    for budget in BUDGETS:
        result = cli.json("tune", path, "--device", device, "--budget", budget, "-o", "m.strop")
        if result["trials"] > 0:
            break
    assert result["device"] == device
    assert result["trials"] > 0 == result["failed_trials"]
    assert 0 < result["after_ms"] <= result["before_ms"]
    x = models.random_array(1, 8, 8, 8)
    models.assert_close(strop.load("m.strop", device=device)(x), models.reference(source, {"x": x})["y0"])


def test_python_gives_a_model_and_shows_progress(model):
    lines = []
    result = strop.tune(model, budget=2, threads=1, inputs={"x": X}, progress=lines.append)
    assert f"{result.trials} trials" in lines[-1]
    assert "so far" in lines[-1]
    assert "untuned" in repr(result)
    assert result.model.tuned_choices == result.tuned_choices == strop.compile(model).tuned_choices
    assert_right(result.model, model)
    assert result.model.verify()


def test_a_range_is_tuned_as_a_whole():
    source = models.classifier(("batch", 3, 12, 12))
    for budget in BUDGETS:
        result = strop.tune(source, budget=budget, dims={"batch": strop.Range(1, 16)})
        if result.trials > 0:
            break
    assert result.trials > 0
    for batch in (1, 7, 16):
        x = models.random_array(batch, 3, 12, 12)
        models.assert_close(result.model(x), models.reference(source, {"x": x})["y"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_tuning_keeps_its_trials_and_leaves_no_agent(cli, records, ending):
    model = models.save(models.convolutions(2, 64), "m.onnx")
    with subprocess.Popen([cli.path, "tune", model, "--exhaustive"], start_new_session=True) as running:
        finished = processes.wait_until(lambda: len(trials := records.trials()) > 4 and trials)
        [agent] = processes.children_of(running.pid)
        os.killpg(running.pid, ending) if ending == signal.SIGINT else running.kill()
    processes.wait_until(lambda: not processes.is_running(agent))
    assert records.trials() >= finished
    assert records.rows("SELECT * FROM trials WHERE failure != ''") == []
    assert cli.json("tune", model, "--budget", "1s")["earlier_trials"] >= 3


def test_a_keyboard_interrupt_reaches_python(model, records):
    def interrupt(_line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        strop.tune(model, progress=interrupt)
    assert records.trials()


def test_two_tuners_share_a_database(cli, model, records):
    words = [cli.path, "tune", model, "--budget", "3s", "--threads", "1"]
    with subprocess.Popen([*words, "--json"], stdout=subprocess.PIPE) as other:
        own, others = cli.json(*words[1:]), json.load(other.stdout)
    assert other.returncode == 0
    # The untuned kernels' times are there too.
    assert len(records.trials()) > own["trials"] + others["trials"]
    assert records.rows("PRAGMA integrity_check") == [("ok",)]
    assert_right(strop.compile(model), model)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 0}, "budget"),
        ({"budget": "long"}, "budget"),
        ({"progress": True}, "progress"),
        ({"inputs": {"y": X}}, "one array for each of 'x'"),
        ({"inputs": {"x": X.astype(np.int8)}}, "'x'"),
        ({"inputs": {"x": [1.0]}}, "'x'"),
        ({"devices": []}, "at least one"),
        ({"devices": ["cpu"], "device": "cpu"}, "either"),
        ({"devices": ["cpu", "cpu"]}, "twice"),
    ],
)
def test_python_refuses(model, options, words):
    with pytest.raises(strop.InputError, match=words):
        strop.tune(model, **options)


def test_the_command_refuses(cli, model):
    cli("compile", model, "-o", "m.strop")
    assert "Give the source model" in cli.refusal("tune", "m.strop")
    assert "folder does not exist" in cli.refusal("tune", model, "-o", "absent/m.strop")
    assert "is a folder" in cli.refusal("tune", model, "-o", ".")
    assert "overwrite" in cli.refusal("tune", model, "-o", model)
    assert "--budget" in cli("tune", model, "--budget", "soon", status=2).stderr
