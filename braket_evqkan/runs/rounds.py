"""Taking rows through the rounds of their chains, and the steps on top: made-up rows that
recalibrate the output, and those that size the bias."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate, join_quantities
from braket_evqkan.measurement.mitigation import Recalibration, bias_factor
from braket_evqkan.progress import progress
from braket_evqkan.runs.chain import Chain, Round, Setting, evaluate_all
from braket_evqkan.runs.measurer import ExactMeasurer, Measurer
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.schedule import RowGroup, Schedule


class RoundSequence:
    """One chain's way through its rounds, for one group of rows. `asked` is the latest round."""

    def __init__(self, chain: Chain, rounds: Sequence[Round], group: RowGroup, number: int) -> None:
        self._chain, self._rounds, self._group, self._number = chain, rounds, group, number
        self._alive = np.ones(len(group.x), dtype=bool)
        self._angles: Sequence[Array] = ()
        self._marks = np.zeros(len(group.x))
        self.asked: list[tuple[Setting, Probe]] = []
        self.estimates: list[Estimate] = []

    def probes(self) -> list[Probe]:
        """Return the next round's probes. A row that was lost is not measured again."""
        number, (x, shots, purpose, first), self.asked = len(self.estimates), self._group, []
        if number == len(self._rounds) or not self._alive.any():
            return []
        features = np.nan_to_num(self.estimates[-1].values).clip(0, 1) if number else x
        self._angles = self._chain.angles(number, features, self._angles)
        for each in () if number else self._angles:
            flat = each.reshape(len(x), -1)
            self._marks += flat @ np.cos(np.arange(flat.shape[1]))
        for setting in self._rounds[number].settings:
            if len(rows := np.flatnonzero(self._alive)[setting.applies(x[self._alive])]):
                angles = tuple(a if len(rows) == len(x) else a[rows] for a in self._angles)
                probe = Probe(
                    purpose=purpose,
                    chain=self._number,
                    round=number,
                    paulis=setting.paulis,
                    rows=first + rows,
                    family=setting.family,
                    row_shots=shots[rows],
                    angles=angles,
                    marks=self._marks[rows],
                )
                self.asked.append((setting, probe))
        return [probe for _, probe in self.asked]

    def absorb(self, found: Iterator[Estimate]) -> None:
        """Take the next estimates, one for each probe that `probes` has just returned."""
        if own := [next(found) for _ in self.asked]:
            self.estimates.append(self._combine(own, len(self.estimates)))
            self._alive = ~self.estimates[-1].lost

    def without_noise(self) -> Array:
        """What the circuits of the latest round would have given exactly."""
        found = ExactMeasurer().measure([probe for _, probe in self.asked])
        return self._combine(found, len(self.estimates) - 1).values

    def _combine(self, found: Sequence[Estimate], number: int) -> Estimate:
        measured, parts = np.zeros_like(self._alive), []
        for (setting, probe), estimate in zip(self.asked, found, strict=True):
            rows = np.zeros_like(measured)
            rows[probe.rows - self._group.first] = True
            parts.append(estimate.map(setting.weights).spread(rows, 0))
            measured |= rows
        total = sum(parts[1:], parts[0])
        constant = np.where(measured[:, None], self._rounds[number].constant, np.nan)
        lost = np.where(measured, 0, np.nan)[:, None, None]
        values, raw = total.values + constant, total.raw + constant
        return replace(total, values=values, raw=raw, covariance=total.covariance + lost)

    def outputs(self) -> Estimate:
        """Return the outputs, with the noise of every round in their error bars."""
        *earlier, last = self.estimates
        if len(self.estimates) < len(self._rounds):
            last = last.map(np.full((last.values.shape[1], len(self._rounds[-1].constant)), np.nan))
        elif earlier:
            fed = self._chain.fed_forward(self._group.x, earlier)
            last = replace(last, covariance=last.covariance + fed)
        # A lost row reports the round in which it was lost.
        kept, shots = last.kept, last.shots
        for estimate in reversed(earlier):
            kept = np.where(shots > 0, kept, estimate.kept)
            shots = np.where(shots > 0, shots, estimate.shots)
        return replace(last, kept=kept, shots=shots)


@dataclass(eq=False)
class Execution:
    """The rows of a schedule being measured, and what was learned about the device on the way.

    `factors` say how many times its expected size the bias of features is, by chain and round.
    """

    chains: Sequence[Chain]
    schedule: Schedule
    measurer: Measurer
    factors: dict[tuple[int, int], float] = field(default_factory=lambda: defaultdict(lambda: 1.0))
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def estimates(self, parts: Iterable[slice]) -> Iterator[tuple[slice, Estimate]]:
        """Measure the outputs of each part of the rows. Made-up rows travel with the first."""
        schedule, recalibration, factor = self.schedule, None, 1.0
        with progress("Measuring", len(schedule.x)) as advance:
            for rows in parts:
                groups = [RowGroup(schedule.x[rows], schedule.row_shots[rows], first=rows.start)]
                of = self.measure(groups + schedule.made_up * (rows.start == 0))
                if "mitigation" in of:
                    recalibration = self._recalibrate(of["mitigation"])
                if recalibration:
                    of = {purpose: recalibration.apply(one) for purpose, one in of.items()}
                if "control" in of:
                    exact = evaluate_all(self.chains, schedule.controls)[0]
                    factor = bias_factor(of["control"], exact)
                yield rows, of["prediction"].widened(factor)
                advance(len(groups[0].x))

    def measure(self, groups: Sequence[RowGroup]) -> dict[str, Estimate]:
        """The outputs of each group, by its purpose, from rounds that they share."""
        by_chain = [
            {group.purpose: RoundSequence(chain, rounds, group, number) for group in groups}
            for number, (chain, rounds) in enumerate(
                zip(self.chains, self.schedule.rounds, strict=True)
            )
        ]
        together = [one for each in by_chain for one in each.values()]
        n_rounds = max(map(len, self.schedule.rounds))
        for number in range(n_rounds):
            found = iter(self.measurer.measure([p for one in together for p in one.probes()]))
            for one in together:
                one.absorb(found)
            for chain, sequences in enumerate(by_chain if number < n_rounds - 1 else ()):
                if (known := sequences.get("control")) and known.asked:
                    factor = bias_factor(known.estimates[-1], known.without_noise())
                    self.factors[chain, number] = factor
                for one in sequences.values():
                    one.estimates[-1] = one.estimates[-1].widened(self.factors[chain, number])
        return {
            group.purpose: join_quantities([each[group.purpose].outputs() for each in by_chain])
            for group in groups
        }

    def _recalibrate(self, measured: Estimate) -> Recalibration | None:
        line = Recalibration.fit(measured, evaluate_all(self.chains, self.schedule.reference)[0])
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
