"""Long runs, and ends at the worst moment. `make test-long` runs these in full, and CI a hundredth."""

import contextlib
import gc
import os
import resource
import shutil
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import small_models as models

import strop

pytestmark = pytest.mark.linux
HUNDREDTHS = 100 if os.environ.get("STROP_TEST_LONG") else 1
MOMENTS = max(HUNDREDTHS, 3)
SMALL_DISK = os.environ.get("STROP_TEST_SMALL_DISK")  # see scripts/pytest-on-small-disk


def held():
    """Resident megabytes, threads and descriptors."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6, *(
        len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")
    )


def assert_flat(work, tenth):
    """The first tenth fills the pools."""
    work(tenth)
    before = held()
    work(9 * tenth)
    after = held()
    print(f"megabytes, threads and descriptors: {before}, then {after}")
    assert after[0] - before[0] < 2
    assert after[1] <= before[1]
    assert after[2] <= before[2]


@pytest.fixture
def ranged(tmp_path):
    ranges = {"batch": strop.Range(1, 4), "side": strop.Range(4, 12)}
    strop.compile(models.classifier(("batch", 3, "side", 12)), dims=ranges).save(tmp_path / "m.strop")
    return tmp_path / "m.strop"


@pytest.mark.unsanitized
def test_runs_of_changing_shapes_from_eight_threads(ranged):
    inputs = [models.random_array(batch, 3, side, 12) for batch in range(1, 5) for side in range(4, 13)]
    lone = strop.load(ranged, threads=1)
    expected = [lone(x).tobytes() for x in inputs]
    model = strop.load(ranged, threads=2)

    def run(seed, count):
        turns = np.random.default_rng(seed).integers(len(inputs), size=count, dtype=np.uint8)
        return all(model(inputs[turn]).tobytes() == expected[turn] for turn in turns)

    with ThreadPoolExecutor(8) as pool:

        def work(count):
            assert all(pool.map(run, range(64), [-(-count // 64)] * 64))

        assert_flat(work, 1000 * HUNDREDTHS)


@pytest.mark.unsanitized
def test_loads_and_unloads(ranged):
    x = models.random_array(2, 3, 9, 12)
    expected = strop.load(ranged)(x)

    def work(count):
        assert all(np.array_equal(strop.load(ranged, threads=2)(x), expected) for _ in range(count))

    assert_flat(work, max(HUNDREDTHS, 10))


def kill_after(seconds, *words):
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        time.sleep(seconds)
        running.kill()


@contextlib.contextmanager
def only_room_for(size):
    """Gives options for starting a process. Without a disk to fill, a limit on file size stands for one."""
    if not SMALL_DISK:
        yield {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}
        return
    with tempfile.TemporaryFile(dir=SMALL_DISK) as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(SMALL_DISK).free - size)
        yield {}


def seconds_of(cli, *words):
    start = time.monotonic()
    cli(*words)
    return time.monotonic() - start


def test_a_killed_or_starved_compilation_leaves_only_whole_files(cli, cache_folder):
    cli("compile", models.save(models.classifier(), "earlier.onnx"), "-o", "m.strop")
    earlier = Path("m.strop").read_bytes()
    [kept] = (cache_folder / "models").iterdir()
    words = ["compile", models.save(models.convolutions(4, 256, 4), "m.onnx"), "-o", "m.strop"]
    whole_time = seconds_of(cli, *words)
    later = Path("m.strop").read_bytes()

    def reset():
        Path("m.strop").write_bytes(earlier)
        for entry in set((cache_folder / "models").iterdir()) - {kept}:
            entry.unlink()

    def check(*allowed):
        assert Path("m.strop").read_bytes() in allowed
        assert kept.read_bytes() == earlier
        assert all(entry.read_bytes() in (earlier, later) for entry in cache_folder.rglob("*.strop"))
        cli(*words)
        assert Path("m.strop").read_bytes() == later

    for share in np.linspace(0, 1, MOMENTS, endpoint=False):
        reset()
        kill_after(whole_time * (0.3 + 0.8 * share), cli.path, *words)
        check(earlier, later)
        reset()
        with only_room_for(int(len(later) * share)) as options:
            cli.refusal(*words, **options)
        check(earlier)


def test_a_killed_or_starved_tuner_keeps_the_earlier_trials(cli, cache_folder):
    path = cache_folder / "tuning.db"

    earlier = set()

    def assert_none_is_lost():
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            trials = set(database.execute("SELECT workload, candidate FROM trials"))
        assert trials >= earlier
        earlier.update(trials)

    def tuning(moment):
        return ["tune", models.save(models.convolutions(1, 8 + moment, 8), "m.onnx"), "--budget", "0.5s"]

    whole_time = seconds_of(cli, *tuning(0))
    assert_none_is_lost()
    assert earlier
    statuses = []
    for moment in range(1, MOMENTS + 1):
        kill_after(whole_time * moment / MOMENTS, cli.path, *tuning(moment))
        assert_none_is_lost()
        words = tuning(moment)
        # A transaction needs a few pages, and a limit on file size counts those that are there.
        room = (40_000 if SMALL_DISK else path.stat().st_size) * moment // MOMENTS
        with only_room_for(room) as options:
            starved = subprocess.run([cli.path, *words], capture_output=True, **options)
        statuses.append(starved.returncode)
        assert starved.returncode in (0, 1), starved.stderr
        assert_none_is_lost()
    assert 1 in statuses
    cli(*tuning(0))
    assert not list(cache_folder.glob("*.damaged*"))
