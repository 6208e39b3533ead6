import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models as models
import tested_devices

import strop
from bench import loopback

F32 = 0  # as the runner numbers the types
X = models.random_array(1, 16, 12, 12)
CROSS_RUNNER = Path(__file__).parents[2] / "build/tests/runner" / loopback.FOREIGN_MACHINE / "strop_runner"


@pytest.fixture
def foreign_board(board):
    if not shutil.which(loopback.EMULATOR[0]) or not CROSS_RUNNER.exists():
        pytest.skip("it needs qemu-user and a cross compiler")
    board.set_up(machine=loopback.FOREIGN_MACHINE)
    return board


def test_a_foreign_board_is_asked_what_it_is_and_compiled_for(cli, foreign_board, model):
    device = f"{foreign_board.address}/cpu"
    [listed] = cli.json("devices", "--device", foreign_board.address)["devices"]
    assert listed["id"] == device
    assert listed["target"].startswith(models.FOREIGN_TARGET)

    np.save("x.npy", X)
    cli("run", model, "--device", device, "-i", "x.npy", "-o", "there.npy")
    cli("run", model, "-i", "x.npy", "-o", "here.npy")
    np.testing.assert_allclose(np.load("there.npy"), np.load("here.npy"), rtol=1e-4, atol=1e-4)

    # The same file, under the emulator with no agent and no link.
    cli("compile", model, "--device", device, "-o", "m.strop")
    cli("run", "m.strop", "--device", device, "-i", "x.npy", "-o", "there.npy")
    Path("x").write_bytes(np.array([F32, X.ndim, *X.shape], np.int64).tobytes() + X.tobytes())
    subprocess.run([*loopback.EMULATOR, CROSS_RUNNER, "m.strop", "1", "x", "y"], check=True)
    assert Path("y").read_bytes()[6 * 8 :] == np.load("there.npy").tobytes()
    assert cli.json("verify", model, "--device", device)["first"] is None


def test_a_board_shows_each_launch_of_its_cuda_device(cli, board, model):
    """Tuning checks its winners in the same way."""
    board.set_up(profile=f"export LD_LIBRARY_PATH={tested_devices.WITH_CUDA.parent}")
    words = [
        tested_devices.WITH_CUDA,
        cli.path,
        "verify",
        model,
        "--device",
        f"{board.address}/cuda",
        "--json",
    ]
    report = json.loads(subprocess.check_output(words))
    assert report["first"] is None
    assert report["kernels"]


def test_every_command_works_on_a_board(cli, board, model):
    device = f"{board.address}/cpu"
    bench = cli.json("bench", model, "--device", device, "--device", "cpu", "--seconds", "0.05")
    assert [result["device"] for result in bench["results"]] == [device, "cpu"]
    assert [result["network"] is None for result in bench["results"]] == [False, True]
    profile = cli.json("profile", model, "--device", device)
    assert {node for kernel in profile["kernels"] for node in kernel["nodes"]} >= {"conv0", "conv1"}
    assert profile["ceilings"]["flops_per_second"] > 0
    tuned = cli.json("tune", model, "--device", device, "--budget", "4s")
    assert tuned["device"] == device
    assert tuned["trials"] > 0 == tuned["failed_trials"]


def test_a_boards_gpu_is_used(cli, board, model):
    board.set_up(profile=f"export POCL_CACHE_DIR={board.folder}/pocl")
    device = f"{board.address}/{tested_devices.resolve('opencl')}"
    compiled = strop.compile(model, device=device)
    assert compiled.device == device
    models.assert_close(compiled(X), models.reference(onnx.load(model), {"x": X})["y1"])


def test_python_runs_times_and_verifies_on_a_board(board, tmp_path):
    source = models.classifier(("batch", 3, 12, 12))
    device = f"{board.address}/cpu"
    assert device in [each.id for each in strop.devices(board.address)]
    for name, place in {"here": "cpu", "there": device}.items():
        strop.compile(source, device=place, dims={"batch": 1}, cache=False).save(tmp_path / name)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    compiled = strop.compile(source, device=board.address, dims={"batch": strop.Range(1, 4)})
    assert compiled.device == device
    for batch in (1, 3):
        x = models.random_array(batch, 3, 12, 12)
        models.assert_close(pickle.loads(pickle.dumps(compiled))(x), models.reference(source, {"x": x})["y"])
    assert compiled.verify()
    assert compiled.bench(seconds=0.02).network.run_ms > 0
    with pytest.raises(strop.InputError, match="batch"):
        compiled(models.random_array(5, 3, 12, 12))

    compiled.save(tmp_path / "m.strop")
    script = "import strop, sys; print(strop.load(sys.argv[1], device=sys.argv[2]).device)"
    environment = os.environ | {"PYTHONPATH": str(Path(strop.__file__).parents[1])}
    command = [sys.executable, "-c", script, tmp_path / "m.strop", board.address]
    assert subprocess.check_output(command, text=True, env=environment).strip() == device


def test_a_local_ray_spreads_trials_over_like_devices(board, monkeypatch):
    ray = pytest.importorskip("ray")
    from strop._fleet import Fleet

    monkeypatch.setenv("PYTHONPATH", str(Path(strop.__file__).parents[1]))
    devices = ["cpu", f"{board.address}/cpu"]
    serve = Fleet._serve

    def serve_once_ready(fleet, tuner, calls, show):
        # Or the caller might make all the trials by itself while the workers start.
        ray.wait(list(calls), num_returns=len(calls), timeout=120)
        serve(fleet, tuner, calls, show)

    monkeypatch.setattr(Fleet, "_serve", serve_once_ready)
    result = strop.tune(models.convolutions(1, 16, 8), devices=devices, budget=None, threads=1)
    assert [device for device, trials in result.worker_trials.items() if trials > 0] == devices
    assert not ray.is_initialized()


def test_weights_are_sent_once(cli, board, model):
    def sent():
        [result] = cli.json("bench", model, "--device", board.address, "--seconds", "0.01")["results"]
        return result["network"]["sent_bytes"]

    assert sent() > 2 * 16 * 16 * 9 * 4
    assert sent() == 0
    block = max((board.cache / "blocks").iterdir(), key=lambda file: file.stat().st_size)
    size = block.stat().st_size
    block.write_bytes(bytes(size))
    assert sent() == size

    block.parent.chmod(0o777)  # another user could now plant code there
    assert sent() > size


@pytest.mark.parametrize(
    "damage", [lambda old: old[:1000], lambda old: bytes(len(old)), lambda old: old[:-1] + b"x"]
)
def test_the_agent_is_copied_only_when_it_is_absent_or_stale(cli, board, damage):
    cli("devices", "--device", board.address)
    [agent] = (board.cache / "agents").iterdir()
    inode, contents = agent.stat().st_ino, agent.read_bytes()
    cli("devices", "--device", board.address)
    assert agent.stat().st_ino == inode

    agent.unlink()
    agent.write_bytes(damage(contents))
    agent.chmod(0o700)
    cli("devices", "--device", board.address)
    assert agent.read_bytes() == contents


def test_a_slow_link_is_no_part_of_the_latency(cli, board, model):
    board.configure_client(delay=0.05)
    [result] = cli.json("bench", model, "--device", board.address, "--seconds", "0.05")["results"]
    assert result["network"]["run_ms"] >= 100 > 2 * result["latency_ms"]["median"]
