"""Default models beside a constant, a linear model and boosting, and their error on physical laws.

The first three tables need --data: a folder with Concrete_Data.csv, ENB2012_data.csv and
penguins.csv. The others come with scikit-learn or are drawn here.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from numpy import arcsin, exp, hypot, pi, sin, sqrt
from pages import add_write_option, publish, table
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from braket_evqkan import (
    EVQKANClassifier,
    EVQKANRegressor,
    EVQKANWarning,
    estimate_cost,
    read_table,
)
from braket_evqkan.estimators.holdout import score_on_test
from braket_evqkan.estimators.trial import FitArguments, split_rows

Case = tuple[str, pd.DataFrame, Any, bool]

# Each law's formula, its function, and the range of each argument.
LAWS: list[tuple[str, Callable[..., Any], Sequence[tuple[float, float]]]] = [
    ("exp(-(t/s)²/2) / s", lambda t, s: exp(-((t / s) ** 2) / 2) / s, [(1, 3)] * 2),
    ("a·b / (e·r²)", lambda a, b, e, r: a * b / (e * r**2), [(1, 5)] * 4),
    ("q·(E + B·v·sin t)", lambda q, e, b, v, t: q * (e + b * v * sin(t)), [(1, 5)] * 5),
    ("m / √(1 - v²/c²)", lambda m, v, c: m / sqrt(1 - (v / c) ** 2), [(1, 5), (1, 2), (3, 10)]),
    ("√((a-b)² + (c-d)²)", lambda a, b, c, d: hypot(a - b, c - d), [(1, 5)] * 4),
    ("asin(n·sin t)", lambda n, t: arcsin(n * sin(t)), [(0, 1), (1, 5)]),
    ("(1 - exp(-1.5(r-1)))²", lambda r: (1 - exp(-1.5 * (r - 1))) ** 2, [(0.5, 4)]),
    ("a·b + c·d + e·f", lambda a, b, c, d, e, f: a * b + c * d + e * f, [(-1, 1)] * 6),
    ("sin(6x - 4t)·exp(-t)", lambda x, t: sin(6 * x - 4 * t) * exp(-t), [(0, 3), (0, 2)]),
    ("exp(sin(πx) + y²)", lambda x, y: exp(sin(pi * x) + y**2), [(-1, 1)] * 2),
    ("w³ / (exp(w/T) - 1)", lambda w, t: w**3 / (exp(w / t) - 1), [(1, 5)] * 2),
    (
        "i·sin²(n·t/2) / sin²(t/2)",
        lambda i, n, t: i * (sin(n * t / 2) / sin(t / 2)) ** 2,
        [(1, 5)] * 3,
    ),
]
LAW_FORMATS = {
    "exact": "{:.1e}",
    "4,000 shots": "{:.1e}",
    "Rigetti": "${:.2f}",
    "95% held": "{:.1%}",
    "`planned_shots=None`": "{:.1e}",
    "linear": "{:.1e}",
    "boosting": "{:.1e}",
    "fit, s": "{:.1f}",
}


def public_tables(folder: Path | None) -> Iterator[Case]:
    for name, file, targets, classify in [
        ("concrete", "Concrete_Data.csv", ["Concrete compressive strength"], False),
        ("energy", "ENB2012_data.csv", ["Y1", "Y2"], False),
        ("penguins", "penguins.csv", ["species"], True),
    ] * bool(folder):
        rows = read_table(Path(folder or "", file))
        yield name, rows.drop(columns=targets), rows[targets].squeeze(axis=1), classify
    for name, load, classify in [
        ("diabetes (small, noisy)", datasets.load_diabetes, False),
        ("wine", datasets.load_wine, True),
        ("breast cancer", datasets.load_breast_cancer, True),
        ("digits (ten classes)", datasets.load_digits, True),
    ]:
        X, y = load(return_X_y=True, as_frame=True)
        yield name, X, y, classify


def drawn_tables(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)

    def case(name: str, x: Any, y: Any, noise: float) -> Case:
        y = pd.DataFrame(y + rng.normal(0, noise, y.shape)).add_prefix("y").squeeze(axis=1)
        return name, pd.DataFrame(x).add_prefix("x"), y, False

    x = rng.normal(size=(100, 6))
    yield case("small and noisy", x, x[:, 0] - 0.8 * x[:, 1] + 0.4 * x[:, 2], 0.9)
    x = rng.uniform(-1, 1, (400, 120))
    yield case("wide, 4 useful", x, np.cos(3 * x[:, 7]) + x[:, 30] * x[:, 31] + x[:, 99], 0.2)
    x = rng.lognormal(0, 1, (800, 5))
    yield case("skewed", x, x[:, 0] ** 0.6 * (1 + np.log1p(x[:, 1])) + np.sqrt(x[:, 2]), 0.3)
    yield case("skewed and exactly linear", x, x @ [2, 1, -1, 0.5, 0], 0.5)
    x = rng.uniform(0, 1, (500, 5))
    y = np.sin(4 * x[:, 0]) + 2 * x[:, 1] * x[:, 2]
    yield case("three unrelated targets", x, np.c_[y, x[:, 3] ** 2 * 2, np.cos(5 * x[:, 4])], 0.1)
    yield case("steps", x, 1.0 * (x[:, 0] > 0.3) + (x[:, 1] > 0.5) * (x[:, 2] < 0.7), 0.15)
    x[123, 1] *= 1000
    yield case("an outlying cell", x, y, 0.15)


def one_split(X: pd.DataFrame, y: Any, classify: bool, seed: int) -> list[list[float]]:
    """For each target: exact, shots, linear, constant, boosting, acceptance and seconds."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", EVQKANWarning)
    train, test = ((X.iloc[rows], y.iloc[rows]) for rows in split_rows(np.arange(len(X)), seed))
    began = time.process_time()
    model = (EVQKANClassifier if classify else EVQKANRegressor)(random_state=seed).fit(*train)
    seconds = time.process_time() - began
    scored = score_on_test(model, FitArguments(*train), FitArguments(*test), seed).held_out
    assert scored is not None
    found = scored.model_dump()
    lines = []
    for scores in found["scores"].values():
        names = ("exact", "shots", "linear", "constant", "boosting")
        own = [scores[name]["accuracy" if classify else "r2"] for name in names]
        lines.append([*own, found["median_acceptance"], seconds])
    return lines


def one_law(law: Callable[..., Any], x: Any, new: Any) -> dict[str, float]:
    """The figures of `LAW_FORMATS`. An error is the RMSE over the target's standard deviation."""
    y, truth = law(*x.T), law(*new.T)

    def error(predicted: Any) -> float:
        return float(sqrt(np.mean((predicted - truth) ** 2)) / truth.std())

    began = time.process_time()
    model = EVQKANRegressor().fit(x, y)
    seconds = time.process_time() - began
    lower, upper = model.predict_interval(new).T
    held = (lower <= truth) & (truth <= upper)
    return {
        "exact": error(model.predict(new)),
        "4,000 shots": error(model.run(new, shots=4000, seed=0).values),
        "Rigetti": estimate_cost(model, new[:200], "rigetti", precision=0.05 * y.std()).expected,
        "95% held": held[~np.isnan(lower)].mean(),
        "`planned_shots=None`": error(EVQKANRegressor(planned_shots=None).fit(x, y).predict(new)),
        "linear": error(LinearRegression().fit(x, y).predict(new)),
        "boosting": error(HistGradientBoostingRegressor().fit(x, y).predict(new)),
        "fit, s": seconds,
    }


def laws_table(seed: int) -> str:
    """Each law is fitted to 1,000 noiseless rows, and tested on 1,000 others."""
    rng, found = np.random.default_rng(seed), {}
    EVQKANRegressor(max_iter=1).fit([[0], [1]], [0, 1])  # Loads the engine, outside the timing.
    for formula, law, ranges in LAWS:
        low, high = np.transpose(ranges)
        found[f"`{formula}`"] = one_law(law, *rng.uniform(low, high, (2, 1000, len(ranges))))
    found["geometric mean"] = {
        name: geometric_mean(figures[name] for figures in found.values()) for name in LAW_FORMATS
    }
    lines = [
        [label, *(form.format(figures[name]) for name, form in LAW_FORMATS.items())]
        for label, figures in found.items()
    ]
    return table(["law", *LAW_FORMATS], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    add_write_option(parser)
    args = parser.parse_args()
    publish(laws_table(args.first_seed), "laws", write=args.write)
    lines = []
    for name, X, y, classify in [*public_tables(args.data), *drawn_tables(args.first_seed)]:
        seeds = range(args.first_seed, args.first_seed + args.splits)
        splits = [one_split(X, y, classify, seed) for seed in seeds]
        for target, figures in zip(pd.DataFrame(y), np.mean(splits, axis=0), strict=True):
            label = f"{name}, `{target}`" if y.ndim == 2 else name
            size, score = f"{len(X):,} × {X.shape[1]}", "accuracy" if classify else "R²"
            cells = [f"{figure:.{3 if k < 5 else 2}f}" for k, figure in enumerate(figures)]
            lines.append([label, size, score, *cells])
    header = ["exact", "1,000 shots", "linear", "constant", "boosting", "acceptance", "fit, s"]
    text = table(["table", "size", "score", *header], lines)
    publish(text, "tables", write=args.write)


if __name__ == "__main__":
    main()
