"""Starts the command `onnxrun`. Its executable lies in the package, where it can find the libraries
that a wheel brings along. Importing the package would take longer than most runs."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "onnxrun", "onnxrun"), sys.argv)
