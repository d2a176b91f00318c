"""Work on chunks of rows, on every core or on `NUMBA_NUM_THREADS` threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count

Result = TypeVar("Result")
_cores = cache(cpu_count)


def map_in_threads(function: Callable[[Any], Result], chunks: Sequence[Any]) -> Iterator[Result]:
    """Results in order. Chunks do not depend on the thread count, so neither do sums of them.

    joblib sets `NUMBA_NUM_THREADS` in its workers to their share of the cores.
    """
    if len(chunks) > 1 and (threads := int(os.environ.get("NUMBA_NUM_THREADS") or _cores())) > 1:
        return _pool(os.getpid(), threads).map(function, chunks)
    return map(function, chunks)


def map_chunks(function: Callable[[slice], Result], n_rows: int, size: int) -> Iterator[Result]:
    return map_in_threads(function, [slice(row, row + size) for row in range(0, n_rows, size)])


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads)
