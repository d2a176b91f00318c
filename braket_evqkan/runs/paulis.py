"""Any Pauli strings after any angles: the measurement that training on a device is built from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.runs.meter import Meter, Probe
from braket_evqkan.runs.schedule import Setting


class PauliValues(NamedTuple):
    """Arrays [row, string]. Where no shot survived, the value is NaN and the acceptance 0.

    `values * acceptance` is the numerator `⟨P·Π⟩`, and `acceptance` the denominator `⟨Π⟩`.
    """

    values: Array
    stderr: Array
    acceptance: Array


def measure_paulis(
    meter: Meter,
    settings: Sequence[Setting],
    paulis: Sequence[str],
    start_angles: Array,
    angles: Array,
    shots: int | Array,
) -> PauliValues:
    """Measure `paulis` in one round, in the `settings` that `choose_settings` gave for them.

    `start_angles` is [row, qubit, 2], `angles` is [row, layer, i, j], and `shots` are for one row
    and setting. `Bench.demands` says beforehand what each setting will request.
    """
    shots = np.broadcast_to(shots, len(angles))
    found = meter.measure([Probe(setting, start_angles, angles, shots) for setting in settings])
    columns = {
        pauli: (estimate.values[:, k], estimate.stderr[:, k], estimate.acceptance)
        for setting, estimate in zip(settings, found, strict=True)
        for k, pauli in enumerate(setting.paulis)
    }
    return PauliValues(*np.stack([columns[pauli] for pauli in paulis], axis=-1))
