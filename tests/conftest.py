import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

BUILD = Path(__file__).parent.parent / "build"
# Last, so that PYTHONPATH or an installed package can stand in for it.
sys.path.append(str(BUILD / "python"))
# A software device shares the host's memory, which would hide a missing copy. The C++ tests leave it shared.
os.environ["STROP_SEPARATE_MEMORY"] = "1"
# LiteRT is not built for Intel's Macs.
if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
    collect_ignore = ["tflite", "models/test_tflite_models.py"]


def pytest_runtest_setup(item):
    if sys.platform != "linux" and item.get_closest_marker("linux"):
        pytest.skip("it needs Linux")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test starts with an empty compile cache of its own."""
    # Not `mktemp`, which lists all the folders that it has made.
    folder = Path(tempfile.mkdtemp(prefix="cache", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("STROP_CACHE_DIR", str(folder))
    return folder


class Command:
    """The `strop` executable."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *words, status=0, **options):
        done = subprocess.run([self.path, *map(str, words)], capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words):
        return json.loads(self(*words, "--json").stdout)

    def refusal(self, *words, **options):
        """The one line with which it exits with status 1."""
        done = self(*words, status=1, **options)
        assert done.stdout == ""
        [line] = done.stderr.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `strop`, with an empty folder as the test's working folder."""
    command = Command(Path(os.environ.get("STROP_EXECUTABLE", BUILD / "bin" / "strop")).resolve())
    monkeypatch.chdir(tmp_path)
    return command
