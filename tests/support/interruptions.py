"""A model that may never end, and Ctrl-C."""

import contextlib
import os
import signal
import threading

import numpy as np
import pytest
from onnx_cases import parse_model

ENDLESS = np.array(2**62)


def counting(elements):
    return parse_model(f"""g (float[{elements}] x, int64 rounds) => (float y) <float one = {{1}}> {{
        y = Loop(rounds, "", x) <body = b (int64 i, bool go, float[{elements}] a) => (bool on, float c) {{
            on = Identity(go) c = Add(a, one) }}> }}""")


@contextlib.contextmanager
def ctrl_c(seconds):
    # A job in a shell's background ignores it.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)
