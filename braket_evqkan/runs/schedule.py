"""Which circuits a run measures in each round, for which rows and with how many shots.

Planning and running both take these decisions from here, so the plan is the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from math import ceil, sqrt
from typing import NamedTuple, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.runs.chain import Chain, Round
from braket_evqkan.runs.probe import Probe, shot_levels
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoises, expected_bias

# So many control rows give the size of the bias within about a tenth.
MAX_CONTROL_ROWS = 40
# What a default fit aims for, and so what is assumed of rows that are not known yet.
ASSUMED_ACCEPTANCE = 0.6


class RowGroup(NamedTuple):
    """Rows that are measured for one purpose. `first` is the number of the first in its table."""

    x: Array
    row_shots: Array
    purpose: str = "prediction"
    first: int = 0


@dataclass(frozen=True, eq=False)
class Schedule:
    """The rounds of each chain, and the `row_shots` that the rows `x` ask for each setting.

    `reference` and `controls` are made-up rows. The first recalibrate the output, and the second
    show the bias that remains. Rows that are not known yet have no columns.
    """

    rounds: tuple[tuple[Round, ...], ...]
    x: Array
    row_shots: Array
    reference: Array
    controls: Array

    @classmethod
    def of(cls, chains: Sequence[Chain], shots: Array, setup: DeviceSetup) -> Self:
        """For rows that are not known yet, with as many control rows as there can be."""
        noisy, reference = setup.profile.noisy, setup.options.reference_rows
        sizes = len(shots), reference * noisy, MAX_CONTROL_ROWS * noisy
        x, *made_up = (np.empty((size, 0)) for size in sizes)
        return cls(tuple(chain.rounds(shots, setup) for chain in chains), x, shots, *made_up)

    @property
    def families(self) -> list[Family]:
        return [s.family for rounds in self.rounds for one in rounds for s in one.settings]

    @property
    def typical_shots(self) -> int:
        levels, rows = shot_levels(self.row_shots)
        return int(levels[np.abs(levels - np.average(levels, weights=rows)).argmin()])

    @property
    def made_up(self) -> list[RowGroup]:
        """Every row inherits the reference rows' noise, so they get the most that any row gets.
        Control rows stand for the user's, so they get the shots of a typical one."""
        groups = (
            (self.reference, shot_levels(self.row_shots)[0][-1], "mitigation"),
            (self.controls, self.typical_shots, "control"),
        )
        return [RowGroup(x, np.full(len(x), shots), use) for x, shots, use in groups if len(x)]

    def with_fitting_controls(self, site_noises: SiteNoises, setup: DeviceSetup) -> Self:
        """Keep √rows / 2 control rows where shot noise rules, and up to 4√rows where bias does."""

        def bias_share(family: Family) -> float:
            acceptance = np.array(ASSUMED_ACCEPTANCE if family.layout.postselected else 1.0)
            bias = expected_bias(family, site_noises(family), setup).at(acceptance) ** 2
            noise = site_noises(family).moments[1] / (self.typical_shots * acceptance)
            return float(bias / (bias + noise))

        share, n_rows = max(map(bias_share, self.families)), len(self.row_shots)
        count = min(ceil(sqrt(n_rows) * (0.5 + 3.5 * share)), n_rows // 2, MAX_CONTROL_ROWS)
        return replace(self, controls=self.controls[:count])

    def planned_rounds(self) -> list[list[Probe]]:
        groups = [RowGroup(self.x, self.row_shots), *self.made_up]
        return [
            [
                Probe(family=setting.family, row_shots=shots, purpose=group.purpose)
                for group in groups
                for one in filter(None, together)
                for setting in one.settings
                if len(shots := group.row_shots[setting.applies(group.x)])
            ]
            for together in zip_longest(*self.rounds)
        ]
