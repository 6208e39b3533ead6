"""Ctrl-C in Python ends each kind of wait for a board."""

import contextlib
import os
import signal
import threading

import numpy as np
import processes
import pytest
from interruptions import ENDLESS, counting, ctrl_c

import strop

X = np.zeros(4, np.float32)


def assert_counts(model):
    assert (model(X, np.array(7)) == 7).all()


@contextlib.contextmanager
def stalled(board):
    """This process's ssh passes nothing on."""
    [link] = set(processes.mentioning(board.folder / "client.conf")) & set(processes.children_of(os.getpid()))
    os.kill(link, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(link, signal.SIGCONT)


@pytest.mark.parametrize(
    ("method", "options"),
    [("run", {}), ("bench", {}), ("bench", {"concurrency": 2}), ("profile", {}), ("verify", {})],
)
def test_an_endless_loop_is_stopped_there(board, method, options):
    model = strop.compile(counting(4), device=board.address, threads=1)
    for _ in range(2):
        with ctrl_c(0.3):
            getattr(model, method)({"x": X, "rounds": ENDLESS}, **options)
        assert_counts(model)


def test_a_late_reply_is_not_taken_for_the_next(board):
    model = strop.compile(counting(4), device=board.address)
    with stalled(board):
        for rounds in (1, 2):
            with ctrl_c(0.1):
                model(X, np.array(rounds))
    assert_counts(model)


def test_a_transfer_that_is_cut_short_costs_the_link(board):
    large = np.zeros(1 << 22, np.float32)
    model = strop.compile(counting(large.size), device=board.address)
    with stalled(board), ctrl_c(0.1):
        model(large, np.array(1))
    with pytest.raises(strop.DeviceError, match="Load the model again"):
        model(large, np.array(1))
    assert_counts(strop.compile(counting(4), device=board.address))


@pytest.mark.parametrize(
    "reach",
    [strop.devices, lambda address: strop.compile(counting(4), device=address)],
    ids=["list", "compile"],
)
def test_a_login_that_hangs(board, reach):
    board.set_up(profile="read never; exit")
    with ctrl_c(0.5):
        reach(board.address)


def test_a_wait_behind_another_threads_run(board):
    model = strop.compile(counting(4), device=board.address)

    def occupy():
        with contextlib.suppress(strop.DeviceError):
            model(X, ENDLESS)

    # It ends with the link.
    threading.Thread(target=occupy, daemon=True).start()
    with ctrl_c(0.5):
        while True:
            assert_counts(model)
    with ctrl_c(0.2):
        strop.devices(board.address)


def test_a_signal_handler_is_refused_the_board_that_it_interrupts(board):
    model = strop.compile(counting(4), device=board.address)
    earlier = signal.signal(signal.SIGUSR1, lambda *_: assert_counts(model))
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(strop.InputError, match="signal handler"):
            model(X, ENDLESS)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert_counts(model)
