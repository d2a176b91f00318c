"""How everything is timed, and the tables that it is timed on."""

import os
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from braket_evqkan.arrays import Array

CORES = sorted(os.sched_getaffinity(0))


def use_cores(count: int) -> None:
    """For every thread of this process, and for the processes that it starts."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), CORES[:count])
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(count)
    threadpool_limits(count)


def race(*calls: Callable[[], object], seconds: float = 1.0) -> list[float]:
    """Each call's best wall time, after one warm-up. They take turns, so drift hits all alike."""
    best = [np.inf] * len(calls)
    for call in calls:
        call()
    for _ in range(3):
        for k, call in enumerate(calls):
            until, now = time.perf_counter() + seconds / 3, 0.0
            while now < until:
                began = time.perf_counter()
                call()
                now = time.perf_counter()
                best[k] = min(best[k], now - began)
    return best


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def ratio(slow: float, fast: float) -> str:
    return f"{slow / fast:,.{0 if slow > 20 * fast else 1}f}×"


def smooth_table(n_rows: int, n_features: int, noise: float = 0.1) -> tuple[Array, Array]:
    """Features in [0, 1], and a target in about [-1, 1] that depends on the first four."""
    rng = np.random.default_rng([n_rows, n_features])
    x = rng.uniform(size=(n_rows, n_features))
    y = 0.5 * np.sin(3 * x[:, 0] * x[:, 1]) + (x[:, 2] - 0.5) ** 2 - 0.5 * x[:, 3]
    return x, y + noise * y.std() * rng.normal(size=n_rows)
