"""Share the cores between BLAS and XLA."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For loops that mix small BLAS calls with XLA, whose cores waiting BLAS threads would take."""
    return _pools().limit(limits=1, user_api="blas")
