from collections.abc import Callable, Sequence
from typing import Any

version: str

# name, kind, type, key_type, contents, shape, optional, has_default
Port = tuple[str, int, int, int, Any, list[int | str | None] | None, int, int]
# rank, three sizes, overlap, argmax, progress
Windows = tuple[int, Sequence[int], float, bool, Callable[[int, int], object] | None]

def export_dlpack(
    owner: object, address: int, type: int, shape: tuple[int, ...], gpu: int, /
) -> object:
    """A capsule for a dense array on a GPU, which keeps its owner alive."""

def create_thread_pool(threads: int, /) -> tuple[object, int]:
    """A capsule, and the number of threads."""

class Session:
    def __init__(
        self,
        source: bytes,
        is_path: bool,
        external_data_folder: bytes | None,
        optimize: bool,
        cann_strict: bool,
        precision: int,
        extra_outputs: tuple[bytes, ...],
        instruction_set: str | None,
        memory_limit: int,
        threads: object,  # a number, or the capsule of a pool
        profile: bool,
        separate_allocations: bool,
        gpu: int,  # -1 for the CPU
        device_outputs: bool,
        dimensions: tuple[tuple[str, int, bool], ...] = (),  # as onnxrun_dimension
        seed: int = 0,
        try_newer_opset: bool = False,
        cache_folder: bytes | None = None,
        cache_limit: int = 0,
    ) -> None: ...
    def run(
        self,
        wanted: list[int] | None,
        feed: dict[str, Any],
        token: object,
        windows: Windows = ...,
        /,
    ) -> list[Any] | None:
        """The outputs at the `wanted` indices, or None if the feed's names are not the model's."""

    def cancel(self, token: object, /) -> None:
        """Ends the runs that were given this token; None ends all."""

    def keep_state(self, input: int, output: int, axis: int, initial: Any, /) -> None:
        """As onnxrun_session_keep_state. The session then serves one thread at a time."""

    def rewind(self, length: int, /) -> None: ...
    def trim(self) -> None: ...
    def ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]: ...
    def infer_outputs(self) -> list[Port]: ...
    def metadata(self) -> tuple[list[str], int, list[str], list[str]]:
        """The five texts of onnxrun_metadata, its version, its keys and its values."""

    def cache_problem(self) -> bytes | None: ...
    def profile(self) -> tuple[list[tuple[str, str, str, float, float, float, float]], int]: ...
