"""Work on chunks of rows, on every core or on `NUMBA_NUM_THREADS` threads."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from joblib import cpu_count

Result = TypeVar("Result")
_cores = cache(cpu_count)


def map_chunks(function: Callable[[slice], Result], n_rows: int, size: int) -> Iterator[Result]:
    """Results in row order. Chunks do not depend on the thread count, so neither do sums of them.

    joblib sets `NUMBA_NUM_THREADS` in its workers to their share of the cores.
    """
    chunks = [slice(first, first + size) for first in range(0, n_rows, size)]
    threads = int(os.environ.get("NUMBA_NUM_THREADS") or _cores())
    if len(chunks) < 2 or threads < 2:
        return map(function, chunks)
    return _pool(os.getpid(), threads).map(function, chunks)


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads)
