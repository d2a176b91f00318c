"""From an estimator's settings and a table's size to its networks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.network.architecture import MAX_PARAMS, MAX_QUBITS, MIN_QUBITS
from braket_evqkan.network.observables import parity_string, value_range

PRESETS = ("default", "paper")
MAX_OUTPUTS = 1024
PAPER_SPLINES = 8


def build_networks(
    settings: Mapping[str, Any],
    n_rows: int,
    n_features: int,
    n_outputs: int,
    paper_start: str,
    *,
    apart: bool = False,
) -> tuple[Network, ...]:
    """One network, or several of one shape when outputs outnumber its `K` or are kept `apart`."""
    paper = require_choice("preset", settings["preset"], PRESETS) == "paper"
    require_count("The number of targets or classes", n_outputs, 1, MAX_OUTPUTS)
    sharing = 1 if apart else n_outputs
    n_qubits = _or_auto(
        settings["n_qubits"], min(MAX_QUBITS, max(3, (sharing - 1).bit_length() + 1))
    )
    n_qubits = require_count("n_qubits", n_qubits, MIN_QUBITS, MAX_QUBITS)
    n_splines = PAPER_SPLINES if paper else _grid_size(n_rows, n_features)
    groups = _output_groups(settings["observable"], n_qubits, n_outputs, sharing)
    if paper and len(groups) > 1:
        raise InputError(f"{n_outputs} outputs need more qubits, or the default preset.")
    networks = tuple(
        Network(
            n_qubits,
            settings["n_layers"],
            n_features,
            _or_auto(settings["n_splines"], n_splines),
            paper_start if paper else "uniform",
            "acos" if paper else "linear",
            _or_auto(settings["wiring"], "row" if paper else "dense"),
            outputs,
        )
        for outputs in groups
    )
    n_params = sum(network.n_params for network in networks)
    require_count("The number of parameters", n_params, 1, MAX_PARAMS)
    return networks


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


def _or_auto(value: Any, automatic: Any) -> Any:
    return automatic if isinstance(value, str) and value == "auto" else value


def _grid_size(n_rows: int, n_features: int) -> int:
    return int(np.clip(5 + 1.2 * np.sqrt(n_rows / n_features), 6, 24))


def _output_groups(
    observable: Any, n_qubits: int, n_outputs: int, sharing: int
) -> list[tuple[PauliSum, ...]]:
    if observable is None:
        k = 2 ** (n_qubits - 1)
        parities = [PauliSum(((1.0, parity_string((1 + s) % k, n_qubits)),)) for s in range(k)]
        n_networks = -(-n_outputs // min(k, sharing))
        each = -(-n_outputs // n_networks)
        return [tuple(parities[: min(each, left)]) for left in range(n_outputs, 0, -each)]
    texts = [observable] if isinstance(observable, str | PauliSum) else observable
    if not isinstance(texts, Sequence) or len(texts) != n_outputs:
        raise InputError(
            f"This model has {n_outputs} output(s), so observable must be that many Pauli sums, "
            f"each like '0.5*Z0 Z1 - X2', not {observable!r}."
        )
    return [tuple(PauliSum.parse(str(text), n_qubits) for text in texts)]
