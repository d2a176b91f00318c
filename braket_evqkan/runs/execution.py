"""A schedule carried out on a meter, with the reference rows that recalibrate it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import Recalibration
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.progress import progress
from braket_evqkan.runs.meter import Meter
from braket_evqkan.runs.rounds import Group, measure_groups
from braket_evqkan.runs.schedule import Schedule

REFERENCE_CANDIDATES = 1024
# Reference outputs closer together than this cannot show a slope.
MIN_REFERENCE_SPREAD = 0.05


@dataclass(eq=False)
class Execution:
    """The rows `x` of a run, and what was learned about the device on the way."""

    networks: Sequence[TrainedNetwork]
    schedule: Schedule
    x: Array
    reference: Array
    meter: Meter
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def estimates(self, parts: Iterable[slice]) -> Iterator[tuple[slice, Estimate]]:
        """Measure the outputs of each part of the rows. Reference rows travel with the first."""
        recalibration = None
        with progress("Measuring", len(self.x)) as advance:
            for rows in parts:
                groups = [Group(self.x[rows], self.schedule.shots[rows], first=rows.start)]
                if rows.start == 0 and len(self.reference):
                    shots = self.schedule.reference_shots
                    groups.append(Group(self.reference, shots, "mitigation"))
                found, *reference = measure_groups(self.networks, self.schedule, groups, self.meter)
                if reference:
                    recalibration = self._recalibrate(reference[0])
                yield rows, recalibration.apply(found) if recalibration else found
                advance(len(found.values))
        if (readout := self.meter.readout) and readout.unreadable.any():
            qubits = np.array(readout.qubits)[readout.unreadable].tolist()
            self.warnings.append(
                f"Qubits {qubits} hardly told 0 from 1 in the calibration, so their readout was "
                "not corrected. Do not trust these results."
            )

    def _recalibrate(self, measured: Estimate) -> Recalibration | None:
        line = Recalibration.fit(measured, evaluate_all(self.networks, self.reference)[0])
        if line:
            self.remarks.append(
                f"Recalibrated: the device gave {line.slope:.3f} × exact {line.offset:+.3f}."
            )
        else:
            self.warnings.append(
                "The reference rows showed no clear signal, so the output was not recalibrated. "
                "Use more shots or a shallower circuit."
            )
        return line


def evaluate_all(networks: Sequence[TrainedNetwork], x: Array) -> tuple[Array, Array]:
    """Return all networks' exact outputs [row, output], and their lowest acceptance [row]."""
    outputs, acceptance = zip(*(t.network.evaluate(t.params, x) for t in networks), strict=True)
    return np.hstack(outputs), np.minimum.reduce(acceptance)


def choose_reference(networks: Sequence[TrainedNetwork], count: int) -> Array:
    """Make up rows with good acceptance whose exact outputs lie evenly over the model's range.

    They are the same for every table, so a row's own answer never takes part in correcting it.
    """
    n_features = networks[0].network.n_features
    if not count:
        return np.empty((0, n_features))
    candidates = np.random.default_rng(0).random((REFERENCE_CANDIDATES, n_features))
    outputs, acceptance = evaluate_all(networks, candidates)
    good = acceptance >= np.quantile(acceptance, 0.25)
    candidates, widest = candidates[good], outputs[good, np.ptp(outputs[good], axis=0).argmax()]
    if np.ptp(widest) < MIN_REFERENCE_SPREAD:
        raise InputError(
            "This model's output hardly varies, so reference rows cannot recalibrate it. "
            "Leave reference_rows out."
        )
    wanted = np.linspace(widest.min(), widest.max(), count)
    return candidates[np.abs(widest - wanted[:, None]).argmin(axis=1)]
