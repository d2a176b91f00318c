"""Print what typical work costs on each device, as in docs/cost.md, and how fast that is found.

With arguments it is `evqkan cost`, for example: estimate_cost.py --rows 500 --precision 0.02
"""

import sys
import time
from typing import Any

import numpy as np

from braket_evqkan import EVQKANRegressor, estimate_cost
from braket_evqkan.cli.cost import DEVICES
from braket_evqkan.cli.main import main
from braket_evqkan.cost.money import dollars

WORK: dict[str, dict[str, Any]] = {
    "Predict 50 rows, one layer": {"X": 50},
    "The same to ±0.01": {"X": 50, "precision": 0.01},
    "Predict 50 rows, three layers": {"X": 50, "n_layers": 3},
    "Train one layer on 200 rows, Adam": {"X": 200, "optimizer": "adam"},
    "The same, SPSA": {"X": 200, "optimizer": "spsa"},
    "The same, COBYLA": {"X": 200, "optimizer": "cobyla"},
    "The paper's protocol": {"paper_protocol": True},
}
MANY_ROWS = 1_000_000


def print_prices() -> None:
    print(f"| Work | {' | '.join(DEVICES)} |\n|---|{'---:|' * len(DEVICES)}")
    for name, work in WORK.items():
        totals = (dollars(estimate_cost(device=device, **work).total) for device in DEVICES)
        print(f"| {name} | {' | '.join(totals)} |")


def print_times() -> None:
    X = np.random.default_rng(0).uniform(size=(MANY_ROWS, 4))
    print(
        f"\n| CPU seconds for {MANY_ROWS:,} rows on Rigetti | 1 layer | 3 layers |\n|---|---:|---:|"
    )
    y = np.sin(3 * X[:200, 0]) + X[:200, 1] * X[:200, 2]
    models = [EVQKANRegressor(n_layers=layers).fit(X[:200], y) for layers in (1, 3)]
    for name, value in (("shots", 1000), ("precision", 0.02)):
        amount: dict[str, Any] = {name: value}
        seconds = []
        for model in models:
            start = time.process_time()
            estimate_cost(model, X, "rigetti", **amount)
            seconds.append(f"{time.process_time() - start:.3f}")
        print(f"| `{name}={value}` | {' | '.join(seconds)} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        raise SystemExit(main(["cost", *sys.argv[1:]]))
    print_prices()
    print_times()
