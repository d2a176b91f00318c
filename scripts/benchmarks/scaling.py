"""Time at ten times the usual size, and peak memory on large tables."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from pages import table

from benchmarks.timing import duration, race, ratio, smooth_table
from braket_evqkan import EVQKANRegressor

USUAL = {"rows": 2000, "features": 8, "layers": 3}


def times(rows: int, features: int, layers: int) -> list[float]:
    x, y = smooth_table(rows, features)
    model = EVQKANRegressor(n_layers=layers, n_splines=12).untrained(x, y)
    deep_fit = EVQKANRegressor(n_layers=layers, n_splines=12, max_iter=100)
    return race(
        partial(model.objective(x, y), model.params_),
        partial(model.predict, x),
        partial(model.run, x, shots=1000),
        partial(deep_fit.fit, x, y),
        seconds=0.3,
    )


def measured_alone(work: str) -> list[str]:
    """Runs in a new process, whose peak includes the libraries and the table."""
    x, y = smooth_table(100_000 if work == "fit" else 1_000_000, 20)
    model = EVQKANRegressor().fit(x[:1000], y[:1000])
    began = time.perf_counter()
    further: dict[str, tuple[object, ...]] = {"fit": (y,), "predict": (), "run": ("exact", 1000)}
    getattr(model, work)(x, *further[work])
    seconds = time.perf_counter() - began
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return [f"`{work}`, {len(x):,} × 20", duration(seconds), f"{peak * 1024 / 1e6:,.0f} MB"]


def report() -> Iterator[str]:
    usual = times(**USUAL)
    lines = [[", ".join(f"{size:,} {name}" for name, size in USUAL.items()), *map(duration, usual)]]
    for name, size in USUAL.items():
        larger = times(**USUAL | {name: 10 * size})
        lines.append([f"10 times the {name}", *map(ratio, larger, usual)])
    yield table(["", "`objective`", "`predict`", "`run`, 1,000 shots", "`fit`, 100 steps"], lines)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        yield table(
            ["", "time", "peak memory"], pool.map(measured_alone, ["fit", "predict", "run"])
        )
