"""The fixture also checks that no ssh and no agent is left behind."""

import os
import signal
import struct
import subprocess

import processes
import pytest
import small_models as models

from bench import loopback


def refusal(cli, device, model):
    return cli.refusal("bench", model, "--device", device, "--seconds", "0.01", timeout=60)


def test_a_closed_port(cli, board, model):
    message = refusal(cli, f"ssh://127.0.0.1:{loopback.closed_port()}", model)
    assert "cannot be reached" in message
    assert "Connection refused" in message


@pytest.mark.parametrize(
    ("client", "words"),
    [({"key": "stranger"}, "Permission denied"), ({"known": "none"}, "Host key verification")],
)
def test_a_key_that_either_side_refuses(cli, board, model, client, words):
    board.configure_client(**client)
    assert words in refusal(cli, board.address, model)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"profile": "echo Welcome aboard"}, 'login banner on the stream: "Welcome aboard"'),
        ({"machine": "armv7l"}, "32-bit Arm (armv7l)"),
        ({"machine": "riscv64"}, "riscv64"),
        ({"profile": "trap '' XFSZ; ulimit -f 8"}, "Make room on its disk"),
        ({"profile": "export STROP_AGENT_PREFIX=false"}, "the agent does not start"),
    ],
)
def test_a_board_that_cannot_serve(cli, board, model, setting, words):
    board.set_up(**setting)
    assert words in refusal(cli, board.address, model)
    assert all(file.suffix == ".elf" for file in board.cache.glob("agents/*"))


def test_a_disk_too_full_for_the_weights(cli, board, model):
    cli("devices", "--device", board.address)
    board.set_up(profile="ulimit -f 1")
    assert "Make room on its disk" in refusal(cli, board.address, model)
    board.set_up()
    cli("bench", model, "--device", board.address, "--seconds", "0.01")


@pytest.mark.parametrize("command", [("bench", "--seconds", "600"), ("tune", "--exhaustive")])
def test_a_dropped_link(cli, board, command):
    model = models.save(models.convolutions(2, 64), "m.onnx")
    board.configure_client(delay=0)
    words = [cli.path, command[0], model, *command[1:], "--device", board.address]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as running:
        processes.wait_until(lambda: list(board.cache.glob("blocks/*.block")))
        for link in processes.children_of(running.pid):
            for relay in processes.children_of(link):
                os.kill(relay, signal.SIGKILL)
        assert "the link was dropped" in running.communicate(timeout=60)[1]
    assert running.returncode == 1


def test_a_killed_client_leaves_no_agent(cli, board, model):
    with subprocess.Popen(
        [cli.path, "bench", model, "--seconds", "600", "--device", board.address]
    ) as running:
        processes.wait_until(lambda: list(board.cache.glob("blocks/*.block")))
        assert processes.mentioning(board.cache)
        running.kill()


@pytest.mark.parametrize(
    "name",
    [
        "-oProxyCommand=touch made",
        "-lroot@127.0.0.1",
        "root@-oProxyCommand=touch made",
        "127.0.0.1;touch made",
        "$(touch made)",
        "`touch made`@127.0.0.1",
        "127.0.0.1:22 -v",
        "127.0.0.1:99999",
        "",
    ],
)
def test_a_name_is_never_an_option_or_shell_text(cli, model, tmp_path, monkeypatch, name):
    (tmp_path / "ssh").write_text("#!/bin/sh\n: > made\n")
    (tmp_path / "ssh").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "A board is ssh://" in refusal(cli, f"ssh://{name}", model)
    assert not (tmp_path / "made").exists()


def test_a_device_or_a_path_is_never_shell_text(cli, board, tmp_path):
    mark = tmp_path / "made"
    model = models.save(models.classifier(), tmp_path / "$(touch made); 'x'.onnx")
    cli("bench", model, "--device", board.address, "--seconds", "0.01")
    assert "there is no device" in refusal(cli, f"{board.address}/cpu; touch {mark}", model)
    assert not mark.exists()


def header(version=2, message_bytes=0, attached_bytes=0):
    return struct.pack("<4sIQQ", b"STRA", version, message_bytes, attached_bytes)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (b"Welcome to the board, friend", "it begins with 'Welcome"),
        (header(version=99), "protocol version 99"),
        (header(message_bytes=2**60), "too large"),
        (header(message_bytes=100) + b"abc", "cut short"),
        (header(message_bytes=8) + b"\xff" * 8, "no FlexBuffer"),
        (header(message_bytes=3) + b"\x07\x04\x01", "no message of the protocol"),
    ],
)
def test_the_agent_refuses_a_malformed_frame(cli, frame, words):
    agent = cli.path.parents[1] / "lib/strop" / os.uname().machine / "strop-agent"
    done = subprocess.run(agent, input=frame, capture_output=True, timeout=60)
    assert done.returncode == 1
    assert words in done.stderr.decode()
