"""From an estimator's hyperparameters and a table's size to its networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.network.architecture import (
    MAX_PARAMS,
    MAX_QUBITS,
    MIN_QUBITS,
    parity_string,
    value_range,
)

PRESETS = ("default", "paper")
MAX_OUTPUTS = 1024
PAPER_SPLINES = 8
PAPER_TRIALS = 1000
# Defaults are chosen to hold up at this many shots a row.
REFERENCE_SHOTS = 1000
TASKS = ("regression", "classification")

_Choice = TypeVar("_Choice", int, str)


@dataclass(frozen=True)
class Hyperparameters:
    """The estimators' constructor arguments, which their docstring describes, and the defaults.

    `random_state` is None where a generator was given, since its state is not kept.
    """

    n_qubits: int | Literal["auto"] = "auto"
    n_layers: int = 1
    preset: str = "default"
    wiring: str = "auto"
    n_splines: int | Literal["auto"] = "auto"
    observable: str | list[str] | None = None
    max_iter: int | Literal["auto"] = "auto"
    growing_grid: bool = False
    random_state: int | None = 0
    keep_outliers: bool = True
    planned_shots: int | None = 10_000
    real_values: tuple[float, ...] = ()
    # As pairs of label and weight, since JSON's keys are all text.
    class_weight: Literal["balanced"] | list[tuple[bool | int | float | str, float]] | None = None


def count_outputs(n_classes: int) -> int:
    """The outputs that tell `n_classes` apart: one each, but one alone for two."""
    return n_classes if n_classes > 2 else 1


def build_networks(
    settings: Hyperparameters,
    task: str,
    n_rows: int,
    n_features: int,
    n_outputs: int,
    *,
    apart: bool = False,
) -> tuple[Network, ...]:
    """One network, or several of one shape when outputs outnumber its `K` or are kept `apart`."""
    paper = require_choice("preset", settings.preset, PRESETS) == "paper"
    paper_start = "ry_rx" if require_choice("task", task, TASKS) == "regression" else "ry"
    require_count("The number of targets or classes", n_outputs, 1, MAX_OUTPUTS)
    sharing = 1 if apart else n_outputs
    n_qubits = _or_auto(settings.n_qubits, min(MAX_QUBITS, max(3, (sharing - 1).bit_length() + 1)))
    n_qubits = require_count("n_qubits", n_qubits, MIN_QUBITS, MAX_QUBITS)
    # Many classes leave each few rows to shape its own curves.
    classes = n_outputs if task == "classification" else 1
    n_splines = PAPER_SPLINES if paper else _grid_size(n_rows / max(1, classes / 8), n_features)
    groups = _output_groups(settings.observable, n_qubits, n_outputs, sharing)
    if paper and len(groups) > 1:
        raise InputError(f"{n_outputs} outputs need more qubits, or the default preset.")
    networks = tuple(
        Network(
            n_qubits,
            settings.n_layers,
            n_features,
            _or_auto(settings.n_splines, n_splines),
            paper_start if paper else "uniform",
            "acos" if paper else "linear",
            _or_auto(settings.wiring, "row" if paper else "dense"),
            outputs,
        )
        for outputs in groups
    )
    n_params = sum(network.n_params for network in networks)
    require_count("The number of parameters", n_params, 1, MAX_PARAMS)
    return networks


def finest_grid(n_rows: int, networks: Sequence[Network]) -> int:
    """The splines on which `fit` looks for detail, before it keeps as few as the fit needs.

    They can follow 40 periods of one feature, and stay within a few hundred for all features.
    """
    first = networks[0]
    affordable = min(
        400 // first.n_features, 50_000 // (first.n_features * first.n_slots * len(networks))
    )
    return max(int(np.clip(min(1.5 * n_rows, affordable), 0, 128)), min(first.n_splines, 10))


def output_ranges(networks: Sequence[Network]) -> Array:
    """The least and greatest value of each output, as `[2, output]`."""
    n_amplitudes = networks[0].sizes.n_amplitudes
    observables = [output for network in networks for output in network.outputs]
    ranges = np.array([value_range(observable, n_amplitudes) for observable in observables])
    for observable, (low, high) in zip(observables, ranges, strict=True):
        if high - low < 1e-9 * observable.reach:
            raise InputError(
                f"The observable {observable} is constant here: this network's amplitudes are "
                "real, so a term with an odd number of Y is always 0. Choose another."
            )
    return ranges.T


def _or_auto(value: _Choice | Literal["auto"], automatic: _Choice) -> _Choice:
    return automatic if isinstance(value, str) and value == "auto" else value


def _grid_size(n_rows: float, n_features: int) -> int:
    return int(np.clip(5 + 1.2 * np.sqrt(n_rows / n_features), 6, 24))


def _output_groups(
    observable: str | list[str] | None, n_qubits: int, n_outputs: int, sharing: int
) -> list[tuple[PauliSum, ...]]:
    if observable is None:
        k = 2 ** (n_qubits - 1)
        parities = [PauliSum(((1.0, parity_string((1 + s) % k, n_qubits)),)) for s in range(k)]
        n_networks = -(-n_outputs // min(k, sharing))
        each = -(-n_outputs // n_networks)
        return [tuple(parities[: min(each, left)]) for left in range(n_outputs, 0, -each)]
    texts = [observable] if isinstance(observable, str) else observable
    if not isinstance(texts, Sequence) or len(texts) != n_outputs:
        raise InputError(
            f"This model has {n_outputs} output(s), so observable must be that many Pauli sums, "
            f"each like '0.5*Z0 Z1 - X2', not {observable!r}."
        )
    return [tuple(PauliSum.parse(str(text), n_qubits) for text in texts)]
