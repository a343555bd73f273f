"""usage: onnxrun-swap COMMAND [ARGUMENT...]

Runs the command, and its children, with onnxrun in the place of ONNX Runtime.
"""

# This module is outside the package, and imports little, because it runs before every swapped
# program: importing onnxrun would import NumPy.
import os
import sys

PACKAGE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "onnxrun")
STAND_IN = os.path.join(PACKAGE, "_stand_in")  # holds a package called onnxruntime
LIBRARY = os.path.join(PACKAGE, "libonnxrun_ort.so")  # ONNX Runtime's C interface


class StandInFinder:
    """Wins even if the program puts a folder with ONNX Runtime in front of sys.path."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name != "onnxruntime":
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [STAND_IN])


def redirect_imports() -> None:
    """onnxrun_swap.pth calls this at start-up, which reaches a Python that ignores PYTHONPATH."""
    if STAND_IN not in sys.path:
        sys.path.insert(0, STAND_IN)  # for importlib.metadata, and multiprocessing's workers
    if StandInFinder not in sys.meta_path:  # type: ignore[comparison-overlap]
        sys.meta_path.insert(0, StandInFinder)  # type: ignore[arg-type]


def _put_in_list(variable: str, entry: str, first: bool = True) -> None:
    given = os.environ.get(variable, "")
    if entry not in given.split(":"):
        os.environ[variable] = ":".join(filter(None, [entry, given] if first else [given, entry]))


def redirect_children() -> None:
    if ":" in PACKAGE:
        raise OSError(f"onnxrun is installed in {PACKAGE}, and no search path can hold a colon")
    os.environ["ONNXRUN_SWAP"] = "1"
    _put_in_list("PYTHONPATH", STAND_IN)
    # Last, because a sanitizer or an allocator that is preloaded must stay first.
    if " " in LIBRARY:  # which separates the entries of LD_PRELOAD
        _put_in_list("LD_LIBRARY_PATH", PACKAGE, first=False)
        _put_in_list("LD_PRELOAD", os.path.basename(LIBRARY), first=False)
    else:
        _put_in_list("LD_PRELOAD", LIBRARY, first=False)


def main() -> int:
    command = sys.argv[1:]
    if command[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if command[:1] == ["--"]:
        del command[0]
    if not command or command[0][:1] in ("", "-"):
        print(__doc__, end="", file=sys.stderr)
        return 2

    import signal

    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        redirect_children()
        os.execvp(command[0], command)
    except OSError as error:
        print(f"onnxrun-swap: cannot run {command[0]}: {error.strerror or error}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does


if __name__ == "__main__":
    sys.exit(main())
