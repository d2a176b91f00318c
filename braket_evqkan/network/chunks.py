"""Work on chunks of rows, on as many threads as Numba is allowed."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

Result = TypeVar("Result")


def map_chunks(function: Callable[[slice], Result], n_rows: int, size: int) -> Iterator[Result]:
    """Results in row order. Chunks do not depend on the thread count, so neither do sums of them.

    joblib sets `NUMBA_NUM_THREADS` in its workers to their share of the cores.
    """
    chunks = [slice(first, first + size) for first in range(0, n_rows, size)]
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if len(chunks) < 2 or threads == 1:
        return map(function, chunks)
    return _pool(os.getpid(), threads).map(function, chunks)


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads)
