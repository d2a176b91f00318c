"""Loss and gradient against hand-written JAX and compiled PennyLane, and on two cores."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from pages import table

from benchmarks import jax_peers
from benchmarks.timing import CORES, duration, race, ratio, smooth_table, use_cores
from braket_evqkan import EVQKANRegressor
from braket_evqkan.arrays import Array
from braket_evqkan.training.objective import Objective


def problem(model: EVQKANRegressor, n_rows: int, n_features: int) -> tuple[Objective, Array]:
    x, y = smooth_table(max(n_rows, 100), n_features)
    model = model.untrained(x, y)
    params = model.params_ + np.random.default_rng(0).normal(0, 0.1, len(model.params_))
    return model.objective(x[:n_rows], y[:n_rows]), params


def against(name: str, ours: Objective, peer: jax_peers.Peer, params: Array) -> list[str]:
    for found, expected in zip(list[Any](ours(params)), peer(params), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max())
    fast, slow = race(partial(ours, params), partial(peer, params))
    return [name, f"{len(ours.x):,}", duration(fast), duration(slow), ratio(slow, fast)]


def on_two_cores(name: str, ours: Objective, params: Array) -> list[str]:
    times, results = [], list[Any]()
    for cores in (1, 2):
        use_cores(cores)
        times += race(partial(ours, params), seconds=2)
        results.append(np.r_[ours(params)])
    use_cores(1)
    np.testing.assert_array_equal(*results)
    return [name, f"{len(ours.x):,}", *map(duration, times), ratio(*times)]


def report() -> Iterator[str]:
    lines = []
    for peer, layer, sizes in [
        ("JAX", jax_peers.closed_form_layer, (10, 1000, 100_000)),
        ("PennyLane", jax_peers.pennylane_layer, (1000,)),
    ]:
        for n_rows in sizes:
            ours, params = problem(EVQKANRegressor.paper(), n_rows, 4)
            name = f"paper preset, against {peer}"
            lines.append(against(name, ours, jax_peers.paper_preset(ours, layer), params))
    for n_qubits, n_features in [(3, 4), (3, 30), (5, 4), (5, 30)]:
        for n_rows in (10, 1000, 20_000):
            ours, params = problem(EVQKANRegressor(n_qubits), n_rows, n_features)
            name = f"default, {n_qubits} qubits, {n_features} features, against JAX"
            lines.append(against(name, ours, jax_peers.default_preset(ours), params))
    yield table(["loss and gradient", "rows", "ours", "peer", "ratio"], lines)
    if len(CORES) > 1:
        lines = [
            on_two_cores("paper preset", *problem(EVQKANRegressor.paper(), 100_000, 4)),
            on_two_cores("default, 20 features", *problem(EVQKANRegressor(), 100_000, 20)),
        ]
        yield table(["identical results", "rows", "one core", "two cores", "ratio"], lines)
