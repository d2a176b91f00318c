"""Dealing the circuits that a round still lacks out over sites, in bundles with their controls."""

from collections.abc import Iterator, Sequence

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.family import Answers
from braket_evqkan.cost.slots import READOUT_CIRCUITS, Room, SlotLayout
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.sampler import Request
from braket_evqkan.devices.sites import Site, side_by_side
from braket_evqkan.runs.chain import Probe
from braket_evqkan.runs.manifest import CarriedBundle, CarriedSite
from braket_evqkan.runs.plan import layouts_of
from braket_evqkan.runs.schedule import shots_per_circuit
from braket_evqkan.runs.survey import calibration_batches


def deal(
    probes: Sequence[Probe],
    lacking: Array,
    spreads: Array,
    template: Template,
    sites: Sequence[Site],
    room: Room,
) -> Iterator[tuple[CarriedBundle, Request]]:
    """Bundles that give each circuit [row, stratum] the `lacking` multiple of its row's shots.

    `spreads` say how a row's shots are shared among its circuits. With no `sites`, the device
    places the circuits itself.
    """
    family = template.family
    plain = family.circuits(*map(np.concatenate, zip(*(p.angles for p in probes), strict=True)))
    shots = np.concatenate([probe.shots for probe in probes])
    # Made-up rows lie evenly among the user's, so that any part of a run has its share of them.
    turns = np.concatenate([(np.arange(len(p.rows)) + 0.5) / len(p.rows) for p in probes])
    order = np.argsort(turns, kind="stable")
    numbers = np.arange(lacking.size).reshape(lacking.shape)[order]
    shots, lacking, spreads = shots[order], lacking[order], spreads[order]
    if (lacking != 1).any():  # Each circuit is then a row of its own.
        own = shots[:, None] * lacking * spreads / spreads.sum(axis=1, keepdims=True)
        shots, numbers = np.ceil(own[own > 0].round(6)).astype(int), numbers[own > 0][:, None]
        spreads = np.ones(numbers.shape)
    strata, turn = numbers.shape[1], 0
    for layout in layouts_of([shots], strata, room):
        slots = _slots(layout, strata * shots_per_circuit(shots, strata), spreads, room.n_sites)
        slots = np.where(slots < 0, -1, numbers.ravel()[slots])
        # Frames are for coherent errors, which a provider's compiler would put elsewhere.
        compiled = (template.in_frames if sites else template.compile)(plain[slots.ravel()])
        places = np.arange(slots.size).reshape(slots.shape)
        for rows in np.array_split(np.arange(layout.wide), layout.bundles):
            parts = [compiled[own] for own in places[rows].T]
            batches: list[CircuitBatch] = []
            answers: Sequence[Answers | None] = [None] * len(sites)
            legs, before = list[Array](), np.zeros(0, int)
            if layout.controls:
                batches, answers = calibration_batches(template, sites, layout.controls, turn)
                legs = layout.order(len(rows))
                is_row = (
                    np.concatenate(legs)[READOUT_CIRCUITS:] >= READOUT_CIRCUITS + layout.controls
                )
                before = np.cumsum(~is_row)[is_row]
            batches.append(side_by_side(template, sites, parts) if sites else parts[0])
            turn += 1
            carried = CarriedBundle.model_construct(
                family=family.name,
                scale=template.target.fold,
                shots=layout.shots,
                sites=[
                    CarriedSite.of(template, *each) for each in zip(sites, answers, strict=True)
                ],
                layout=None if sites else template.layout,
                slots=slots[rows].tolist(),
                controls_before=before.tolist(),
            )
            yield carried, Request(batches, layout.shots, [leg.tolist() for leg in legs])


def _slots(layout: SlotLayout, shots: Array, spreads: Array, n_sites: int) -> Array:
    """Return each slot's circuit, as [wide circuit, site], with -1 where one is only filled.

    A row's slots go to its circuits in proportion to their `spreads`, and at least one to each.
    """
    rows, strata = np.flatnonzero(np.isin(shots, layout.levels)), spreads.shape[1]
    taken = np.array(layout.slots)[np.searchsorted(layout.levels, shots[rows])]
    spreads = spreads[rows].round(6)  # Every machine must deal alike.
    fair = (taken - strata)[:, None] * spreads / spreads.sum(axis=1, keepdims=True)
    slots = np.maximum(fair.astype(int), 1)
    while (short := np.flatnonzero(slots.sum(axis=1) < taken)).size:
        gains = spreads[short] ** 2 / (slots[short] * (slots[short] + 1))
        slots[short, gains.argmax(axis=1)] += 1
    # A circuit's repeats follow each other, so they lie on different sites and in other frames.
    circuits = (rows[:, None] * strata + np.arange(strata)).ravel().repeat(slots.ravel())
    spare = layout.wide * n_sites - len(circuits)
    return np.pad(circuits, (0, spare), constant_values=-1).reshape(-1, n_sites)
