"""Build PennyLane operations without their ending up in somebody else's circuit."""

from collections.abc import Iterator
from contextlib import contextmanager

from pennylane.queuing import AnnotatedQueue, QueuingManager


@contextmanager
def unrecorded() -> Iterator[None]:
    """Stop recording, and keep other threads from starting to.

    PennyLane has one recorder for all threads, so an operation built here would otherwise join
    the tape that another thread is recording. Opening a queue takes the recorder's lock.
    """
    with AnnotatedQueue(), QueuingManager.stop_recording():
        yield
