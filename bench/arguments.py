"""The kinds of value that several benchmarks' options take."""

import argparse
import re


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, found {text}")
    return int(text)


def model_name(text: str) -> str:
    if not re.fullmatch(r"\w+(@[1-9]\d*(x[1-9]\d*)?)?", text):
        raise argparse.ArgumentTypeError(f"expected NAME, NAME@SIZE or NAME@HEIGHTxWIDTH, found '{text}'")
    return text
