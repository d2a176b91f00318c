"""Count how often `value ± 1.96 stderr` holds the exact value, over freshly trained models.

Every model learns another random function, so the figures belong to no model in particular.
The tables stand in docs/shots.md. It takes about two minutes.
"""

import argparse
import json
import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pages import add_write_option, publish, table

from braket_evqkan import EVQKANClassifier, EVQKANRegressor
from braket_evqkan.arrays import Array
from braket_evqkan.devices.catalog import ARNS, builtin_document

KEPT = (10, 30, 100, 1000, 10_000)
FEATURES, TRAINING_ROWS, TEST_ROWS, REPEATS = 4, 120, 40, 25
SUM = "0.6*Z0 Z1 - 0.3*X0 X2 + 0.2*X1"


def random_table(generator: np.random.Generator, targets: int = 1) -> tuple[Array, Array]:
    x = generator.random((TRAINING_ROWS, FEATURES))
    waves = np.sin(x @ generator.normal(0, 2, (FEATURES, 3)) + generator.uniform(0, 6, 3))
    y = waves @ generator.normal(size=(3, targets))
    return x, np.squeeze(1.9 * (y - y.min(axis=0)) / np.ptp(y, axis=0) - 0.95)


def regressor(targets: int = 1, **settings: Any) -> Callable[[np.random.Generator], Any]:
    model = EVQKANRegressor(max_iter=60).set_params(**settings)
    return lambda generator: model.fit(*random_table(generator, targets))


def scrambled(spread: float, **settings: Any) -> Callable[[np.random.Generator], Any]:
    """Random parameters give a low acceptance, and later layers that depend steeply on noise."""

    def make(generator: np.random.Generator) -> Any:
        model = regressor(**settings | {"max_iter": 1})(generator)
        model.params_ = generator.normal(0, spread, model.params_.shape)
        return model

    return make


def classifier(generator: np.random.Generator) -> Any:
    x, scores = random_table(generator, 3)
    return EVQKANClassifier(max_iter=60).fit(x, scores.argmax(axis=1))


PAPER: dict[str, Any] = {"preset": "paper", "wiring": "row", "n_qubits": 3}
CASES = {
    "default, 1 layer": regressor(),
    "default, 3 layers": regressor(n_layers=3),
    "default, 3 outputs on shared shots": regressor(3, n_qubits=3),
    "default, 3 terms in 2 settings": regressor(observable=SUM),
    "default, 3 layers, random parameters": scrambled(1.0, n_layers=3),
    "paper, 1 layer": regressor(**PAPER),
    "paper, 3 layers": regressor(n_layers=3, **PAPER),
    "paper, 3 layers, random parameters": scrambled(0.7, n_layers=3, **PAPER),
    "probabilities of 3 classes": classifier,
}


MITIGATIONS: dict[str, dict[str, Any]] = {
    "none": {"readout_correction": False},
    "default": {},
    "+ extrapolation": {"extrapolation": True},
    "+ 4 reference rows": {"reference_rows": 4},
}


def coverage(model: Any, x: Array, generator: np.random.Generator, **options: Any) -> float:
    result = model.run(x, seed=int(generator.integers(2**32)), **options)
    if hasattr(result, "probabilities"):
        error, stderr = result.probabilities - model.predict_proba(x), result.probability_stderr
    else:
        error, stderr = result.values - model.predict(x), result.stderr
    return float(np.mean((np.abs(error) <= 1.96 * stderr)[np.isfinite(stderr)]))


def noiseless(models: int, generator: np.random.Generator) -> str:
    lines = []
    for name, make in CASES.items():
        acceptances, shares = [], []
        for _ in range(models):
            model = make(generator)
            x = generator.random((TEST_ROWS, FEATURES)).repeat(REPEATS, axis=0)
            acceptances.append(acceptance := np.median(model.acceptance(x)))
            shares.append(
                [
                    [
                        coverage(model, x, generator, shots=shots, synthesis=synthesis)
                        for synthesis in ("compact", "split")
                    ]
                    for shots in (round(kept / acceptance) for kept in KEPT)
                ]
            )
        cells = (f"{compact:.1f} / {split:.1f}" for compact, split in 100 * np.mean(shares, axis=0))
        lines.append([name, f"{np.median(acceptances):.2f}", *cells])
    return table(["model", "acceptance", *(f"{kept:,} kept" for kept in KEPT)], lines)


def mitigated(models: int, generator: np.random.Generator, folder: Path) -> str:
    """Perfect gates leave no bias after the correction. Each run has its own calibration."""
    lines = []
    for error, layers, shots in [
        (0.005, 1, 1000),
        (0.04, 1, 400),
        (0.04, 1, 4000),
        (0.04, 3, 4000),
    ]:
        document = builtin_document(ARNS["ionq"])
        figures = {"1Q": 1, "2Q": 1, "spam": 1 - error}
        document["provider"]["fidelity"] = {key: {"mean": mean} for key, mean in figures.items()}
        (path := folder / "device.json").write_text(json.dumps(document))
        run = {"device": f"emulator:{path}", "shots": shots}
        shares = []
        for _ in range(models):
            model = regressor(n_layers=layers)(generator)
            for x in generator.random((5, TEST_ROWS, FEATURES)):
                shares.append(
                    [coverage(model, x, generator, **run, **m) for m in MITIGATIONS.values()]
                )
        cells = (f"{share:.1f}" for share in 100 * np.mean(shares, axis=0))
        lines.append([f"{error:.1%}", str(layers), f"{shots:,}", *cells])
    return table(["readout error", "layers", "shots", *MITIGATIONS], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=8, help="models for each line")
    parser.add_argument("--seed", type=int, default=0)
    add_write_option(parser)
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Rows are lost on purpose.
    generator = np.random.default_rng(args.seed)
    publish(noiseless(args.models, generator), "shots.md", "coverage", write=args.write)
    with TemporaryDirectory() as folder:
        text = mitigated(args.models, generator, Path(folder))
    publish(text, "shots.md", "mitigated coverage", write=args.write)


if __name__ == "__main__":
    main()
