"""What a round's circuits carry: which rows, sites and controls.

A paid run stores this before it sends them. It is all that is needed to decode their counts, so a
resume never depends on planning the same circuits again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Answers, Layout
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.sites import Site, couplers, places
from braket_evqkan.documents import Counting, Matrix, Stored, Vector

# Machines differ in the last digits of an angle.
_SAME_MARK = 1e-6


class SiteContents(Stored):
    """A site of a batch, with the `Answers` of its controls there."""

    qubits: tuple[NonNegativeInt, ...]
    couplers: tuple[tuple[int, int], ...]
    layout: Layout
    paulis: tuple[str, ...] = ()
    means: Matrix | None = None
    paired: bool = False

    @classmethod
    def of(cls, template: Template, site: Site, answers: Answers | None = None) -> Self:
        return cls.model_construct(
            qubits=site,
            couplers=couplers(template, site),
            layout=template.layout.moved(places(template, site)),
            **(answers._asdict() if answers else {}),
        )

    @property
    def answers(self) -> Answers:
        return Answers(self.paulis, np.asarray(self.means), self.paired)


class BatchContents(Stored):
    """What a batch carries: the readout circuits, the controls, and then the rows.

    Attributes:
        family: The name of its circuits; empty for the readout circuits of a device with no sites.
        sites: The first parts of each wide circuit. In a survey, those that are being tried.
        arrangement: In a survey, the number of the set of sites that can run together.
        layout: Where a circuit is read, on a device with no sites.
        slots: [wide circuit, site]: the number of a row's circuit, or -1 where it is only filled.
        controls_before: For each of those wide circuits, the controls that are sent before it.
    """

    family: str = ""
    scale: PositiveInt = 1
    circuit_shots: PositiveInt = Field(alias="shots")
    sites: Sequence[SiteContents] = ()
    arrangement: NonNegativeInt = 0
    layout: Layout | None = None
    slots: Sequence[Sequence[Annotated[int, Field(ge=-1)]]] = ()
    controls_before: Sequence[NonNegativeInt] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Label:
    """What some rows were measured for, which is enough to decode their counts.

    `rows` are their numbers among those of this `purpose`, in this `round` of this `chain`.
    """

    purpose: str = "prediction"
    chain: NonNegativeInt = 0
    round: NonNegativeInt = 0
    paulis: tuple[str, ...] = ()
    rows: Counting = field(default_factory=lambda: np.zeros(0, int))

    @property
    def key(self) -> tuple[str, int, int, tuple[str, ...]]:
        return self.purpose, self.chain, self.round, self.paulis


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkedRows(Label):
    """`marks` [row] tell a row from others that might get its number in another release.

    Slots count circuits through all the rows of one `family`.
    """

    family: str
    marks: Vector


class Manifest(Stored):
    """`stage` counts the times that the work has asked for rows. A survey has none."""

    stage: NonNegativeInt | None = None
    probes: Sequence[MarkedRows] = ()
    batches: Sequence[BatchContents] = Field(alias="bundles")


def row_numbers(then: Sequence[MarkedRows], now: Sequence[MarkedRows]) -> Array:
    """For each row of `then`, its number among those of `now`, or -1 if it is not there."""
    starts = np.cumsum([0, *(len(probe.rows) for probe in now)])
    unmatched, found = list(range(len(now))), []
    for old in then:
        found.append(np.full(len(old.rows), -1))
        if (
            k := next(
                (k for k in unmatched if (now[k].family, now[k].key) == (old.family, old.key)), None
            )
        ) is not None:
            unmatched.remove(k)
            _, was, is_ = np.intersect1d(old.rows, now[k].rows, return_indices=True)
            same = abs(old.marks[was] - now[k].marks[is_]) < _SAME_MARK
            found[-1][was[same]] = starts[k] + is_[same]
    return np.concatenate([*found, np.zeros(0, int)])
