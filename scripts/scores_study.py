"""Check reported scores and intervals against fresh rows, for docs/scores.md."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from pages import add_write_option, publish, table
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from braket_evqkan import EVQKANRegressor
from braket_evqkan.arrays import Array
from braket_evqkan.estimators.holdout import FitArguments, score_by_splitting

FRESH_ROWS, SHOTS, SPECIMENS = 2000, 200, 60
Law = Callable[[Array, np.random.Generator], Array]


def curve(x: Array) -> Array:
    return np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]


LAWS: dict[str, Law] = {
    "even noise": lambda x, rng: rng.normal(curve(x), 0.2),
    "little noise": lambda x, rng: rng.normal(curve(x), 0.01),
    "no noise": lambda x, rng: curve(x),
    "long-tailed noise": lambda x, rng: curve(x) + 0.15 * rng.standard_t(3, len(x)),
    "noise that grows with a feature": lambda x, rng: rng.normal(curve(x), 0.03 + 0.3 * x[:, 3]),
    "noise in proportion to the target": lambda x, rng: rng.lognormal(2 * curve(x), 0.25),
}


def draw(law: Law, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    x = rng.random((n_rows, 4))
    return x, law(x, rng)


def interval_figures(x: Array, y: Array, fresh: Array, true: Array, seed: int) -> list[float]:
    """Coverage and width over the best constant width: exactly, and then from shots."""
    model, figures = EVQKANRegressor(random_state=seed).fit(x, y), []
    for result in (model.run(fresh), model.run(fresh, shots=SHOTS, seed=seed)):
        best = 2 * np.nanquantile(np.abs(true - result.values), 0.95)
        held = (result.lower <= true) & (true <= result.upper)
        figures += [held.mean(), np.nanmean(result.upper - result.lower) / best]
    return figures


def interval_table(n_draws: int) -> str:
    trials: dict[tuple[str, int], list[list[float]]] = {}
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        for name, law in LAWS.items():
            for n_rows in (100, 1000):
                rows = (*draw(law, n_rows, rng), *draw(law, FRESH_ROWS, rng))
                trials.setdefault((name, n_rows), []).append(interval_figures(*rows, seed))
        diabetes = load_diabetes(return_X_y=True)
        x, fresh, y, true = train_test_split(*diabetes, train_size=200, random_state=seed)
        trials.setdefault(("diabetes", 200), []).append(interval_figures(x, y, fresh, true, seed))
    lines = []
    for (name, n_rows), found in trials.items():
        (held, width, shots_held, shots_width), spread = np.mean(found, 0), np.std(found, 0)[0]
        exactly = [f"{held:.1%} ± {100 * spread:.1f}", f"{width:.2f}"]
        lines.append([name, f"{n_rows:,}", *exactly, f"{shots_held:.1%}", f"{shots_width:.2f}"])
    header = ["table", "training rows", "held", "width", f"held, {SHOTS} shots"]
    return table([*header, f"width, {SHOTS} shots"], lines)


def related_table(n_draws: int) -> str:
    # The noise in each copy's features and in its target, in standard deviations.
    kinds = {
        "each row once": (1, 0, 0),
        "each row three times": (3, 0, 0),
        "three near copies, 1% apart": (3, 0.01, 0.01),
        "three near copies, 5% apart": (3, 0.05, 0.05),
        "three replicates, 15% apart in the target": (3, 0, 0.15),
    }
    lines = []
    for name, (copies, in_x, in_y) in kinds.items():
        found = []
        for seed in range(n_draws):
            rng, law = np.random.default_rng(seed), LAWS["even noise"]
            (x, y), fresh = draw(law, SPECIMENS, rng), draw(law, FRESH_ROWS, rng)
            x = rng.normal(np.repeat(x, copies, axis=0), in_x * x.std())
            y = rng.normal(np.repeat(y, copies), in_y * y.std())
            rows = FitArguments(pd.DataFrame(x), pd.Series(y))
            model = EVQKANRegressor(random_state=seed).fit(*rows)
            held_out = model.from_model(score_by_splitting(model, rows, seed, 5)).held_out_
            assert held_out
            scores = held_out["scores"]["y"]
            reported = [scores[each]["r2"] for each in ("exact", "linear", "boosting", "constant")]
            found.append([model.score(*fresh), *reported])
        lines.append([name, *(f"{figure:.2f}" for figure in np.mean(found, axis=0))])
    return table(["table", "fresh rows", "reported", "linear", "boosting", "constant"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10, help="the tables drawn of each kind")
    add_write_option(parser)
    args = parser.parse_args()
    publish(related_table(args.draws), "scores.md", "related", write=args.write)
    publish(interval_table(args.draws), "scores.md", "intervals", write=args.write)


if __name__ == "__main__":
    main()
