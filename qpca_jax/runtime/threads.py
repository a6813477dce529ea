"""Spread work that releases Python's lock over the cores that this process may use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from functools import cache, cached_property
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """A context in which BLAS has one thread. Several threads may be inside it at once."""

    def __init__(self) -> None:
        self.forget_threads()
        self._outside: list[int] = []

    def forget_threads(self) -> None:
        self._lock, self._n_inside = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> list[Any]:
        import scipy.linalg  # noqa: F401  Only a BLAS that is loaded can be found.

        return ThreadpoolController().select(user_api="blas").lib_controllers

    def outside(self) -> list[int]:
        """Return the number of threads that each library has outside the context."""
        return self._outside or [library.num_threads for library in self._libraries]

    def __enter__(self) -> None:
        with self._lock:
            self._outside, self._n_inside = self.outside(), self._n_inside + 1
            for library in self._libraries:
                library.set_num_threads(1)

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._n_inside <= 0:
                for library, count in zip(self._libraries, self._outside, strict=False):
                    library.set_num_threads(count)
                self._outside, self._n_inside = [], 0


_LIMIT = _BlasLimit()


def one_blas_thread() -> AbstractContextManager[None]:
    """For BLAS calls among other work on all cores, which waiting BLAS threads would slow down."""
    return _LIMIT


@cache
def _n_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def n_threads() -> int:
    """Return how many threads to use: no more than the cores allowed, or than BLAS is allowed.

    The limit of BLAS follows OMP_NUM_THREADS and threadpoolctl, and joblib lowers it in workers.
    """
    return min([_n_cores(), *_LIMIT.outside()])


@cache
def _helpers() -> ThreadPoolExecutor:
    """Return the threads that all callers share."""
    return ThreadPoolExecutor(max(1, _n_cores() - 1), "qpca_jax")


def _after_fork() -> None:
    """A child has none of its parent's threads, and may be given other cores."""
    _helpers.cache_clear()
    _n_cores.cache_clear()
    _LIMIT.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def for_each[Task](function: Callable[[Task], None], tasks: Sequence[Task]) -> None:
    """Call a function on each task, in this thread and in helpers.

    After an error or Ctrl-C no further task starts, and those under way are waited for.
    """
    queue = deque(tasks)

    def work() -> None:
        while True:
            try:
                task = queue.popleft()
            except IndexError:
                return
            function(task)

    futures: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
            for _ in range(min(len(tasks), n_threads()) - 1 if len(tasks) > 1 else 0):
                futures.append(_helpers().submit(work))
        work()
    finally:
        queue.clear()
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
