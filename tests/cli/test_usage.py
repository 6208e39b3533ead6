import re

import pytest
import small_models as models


def test_version_and_help(cli):
    assert re.fullmatch(r"strop \d+\.\d+\.\d+\n", cli("--version").stdout)
    assert {"devices", "compile", "run", "bench", "inspect"} <= set(cli("--help").stdout.split())
    assert "--shape" in cli("run", "--help").stdout


def test_devices_lists_the_cpu_and_why_others_are_missing(cli):
    listed = cli.json("devices")
    assert listed["devices"][0]["id"] == "cpu"
    assert listed["devices"][0]["name"] in cli("devices").stdout
    assert all(backend["reason"] for backend in listed["missing"])


@pytest.mark.parametrize(
    ("line", "mentioned"),
    [
        ("", "command"),
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("run m.onnx --frobnicate", "--frobnicate"),
        ("compile m.onnx", "--output"),
        ("run m.onnx --threads 0", "--threads"),
        ("run m.onnx --top many", "--top"),
        ("run m.onnx --device cpu --device cpu", "--device"),
        ("run m.onnx --precision f8", "f16"),
        ("run m.onnx --std 0", "--std"),
        ("run m.onnx --mean nan", "--mean"),
        ("run m.onnx --normalize imagenet --mean 0.5", "--mean"),
        ("bench m.onnx --seconds -1", "--seconds"),
        ("bench m.onnx --shape x:1x3x", "--shape"),
        ("bench m.onnx --shape x:1x-3", "-3"),
        ("bench m.onnx --shape x:1 --shape x:2", "already"),
        ("bench m.onnx --dim batch", "batch=1"),
        ("bench m.onnx --dim batch=8..1", "1..8"),
        ("inspect m.onnx --show everything", "asm"),
        ("inspect m.onnx --kernel 0", "--show"),
    ],
)
def test_wrong_usage_exits_with_2(cli, line, mentioned):
    done = cli(*line.split(), status=2)
    assert mentioned in done.stderr.splitlines()[0]
    assert done.stdout == ""


@pytest.mark.parametrize(
    "spelling",
    [
        "{}:2x3x8x4..16",
        "{}:2,3,8,4..16",
        "{}:[2,3,8,4..16]",
        "{}:[2, 3, 8, 4..16]",
        "{}[2,3,8,4..16]",
        "2x3x8x4..16",
        "[2,3,8,4..16]",
    ],
)
@pytest.mark.parametrize("name", ["x", "input:0"])
def test_every_spelling_of_a_shape(cli, spelling, name):
    models.save(models.classifier(("n", 3, "h", "w"), name=name), "m.onnx")
    [port] = cli.json("inspect", "--shape", spelling.format(name), "m.onnx")["inputs"]
    assert port == {"name": name, "dtype": "f32", "shape": [2, 3, 8, {"name": "w", "min": 4, "max": 16}]}


@pytest.mark.parametrize("shapes", ["a[1,2],b[3,2]", "a:[1,2] b:[3,2]"])
def test_several_shapes_in_one_option(cli, shapes):
    models.save(models.sum_and_difference((None, 2)), "m.onnx")
    ports = cli.json("inspect", "m.onnx", "--shape", shapes)["inputs"]
    assert [port["shape"] for port in ports] == [[3, 2], [1, 2]]
