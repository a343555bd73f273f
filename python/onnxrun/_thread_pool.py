"""Worker threads that sessions share."""

from onnxrun._native import create_thread_pool


class ThreadPool:
    """Give it to several sessions as `threads`. 0 threads are as many as a session would take.

    A pickle holds only the number, so sessions that are pickled together share a new pool.
    """

    def __init__(self, threads: int = 0) -> None:
        self._asked = threads
        self._capsule, self._size = create_thread_pool(threads)

    @property
    def threads(self) -> int:
        """How many threads a run has, counting its caller's."""
        return self._size

    def __reduce__(self) -> tuple[type["ThreadPool"], tuple[int]]:
        return ThreadPool, (self._asked,)
