"""The plan of some rounds: the batches that they take on a listed day, and on a rough one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.cost.exposure import segment_shots
from braket_evqkan.devices.batch import READOUT_CIRCUITS, Batch
from braket_evqkan.runs.packing import Packer
from braket_evqkan.runs.probe import Probe, by_family, shot_levels
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import (
    SiteNoises,
    listed_noise,
    rough_day_factor,
)
from braket_evqkan.runs.survey import LEAST_SURVEY_SHOTS, MAX_SURVEYS, survey_batch

# With fewer sites than this, one poor site matters, and `total` allows for every survey.
MANY_SITES = 6
# Without a survey, each of the two readout circuits gets this share of the run's shots, within
# these multiples of one row's: its error then stays below a row's own, at a small price.
READOUT_SHARE, READOUT_MULTIPLES = 0.05, (0.25, 4)


def plan_of(
    setup: DeviceSetup, planned: Sequence[Sequence[Probe]], notes: Sequence[str], deep: bool
) -> Plan:
    """What the `planned` rounds take: on a chip that is as listed, and at most.

    With `deep`, a row that is lost in one round is left out of later ones.
    """
    listed = partial(listed_noise, setup)
    first = first_batches(setup, planned)
    whole = [*first, *(batch for _, batch in batches_of(setup, planned, listed, 0))]
    limit = segment_shots(setup.price_in_shots(whole), setup.fee_in_shots, setup.profile.min_shots)
    limit *= setup.surveys
    rows = [*batches_of(setup, planned, listed, limit)]
    expected = (*first, *(batch for _, batch in rows))
    if not (setup.surveys and setup.profile.paid):
        return Plan(
            setup.profile, expected, setup.surveys or deep, tuple(notes), segment_shots=limit
        )
    # On many sites, a day that needs every survey is a bad one, which the total need not cover.
    few = min(listed(family).n_sites for family, _ in rows) < MANY_SITES
    rough = [batch.enlarged(rough_day_factor(setup, family)) for family, batch in rows]
    most = max(
        (*(one.repeated(MAX_SURVEYS if few else 2) for one in first), *rough),
        (*(one.repeated(MAX_SURVEYS - 1) for one in first), *expected),
        key=setup.price_in_shots,
    )
    return Plan(setup.profile, most, True, tuple(notes), expected, segment_shots=limit)


def shots_by_family(planned: Iterable[Sequence[Probe]]) -> Counter[Family]:
    shots: Counter[Family] = Counter()
    for probe in (each for probes in planned for each in probes):
        shots[probe.family] += probe.repeats * int(np.dot(*shot_levels(probe.row_shots)))
    return shots


def first_batches(setup: DeviceSetup, planned: Sequence[Sequence[Probe]]) -> list[Batch]:
    """What comes before the rows: a survey for each family, or else two readout circuits."""
    shots = shots_by_family(planned)
    if setup.surveys:
        return [survey_batch(setup, family, total) for family, total in shots.items()]
    if not setup.corrects:
        return []
    dearest = max(shot_levels(each.row_shots)[0][-1] for probes in planned for each in probes)
    least, most = (multiple * dearest for multiple in READOUT_MULTIPLES)
    amount = np.clip(
        READOUT_SHARE * max(shots.values()), dearest if setup.options.precision else least, most
    )
    amount = min(max(amount, LEAST_SURVEY_SHOTS, setup.profile.min_shots), setup.profile.max_shots)
    width = max(family.width for family in shots)
    return [Batch(int(amount), READOUT_CIRCUITS, "calibration", gates=width, qubits=width)]


def batches_of(
    setup: DeviceSetup, planned: Iterable[Sequence[Probe]], noises: SiteNoises, segment_shots: int
) -> Iterator[tuple[Family, Batch]]:
    """What measuring the rows of the `planned` rounds will send."""
    for probes in (each for one in planned for each in by_family(one)):
        family = probes[0].family
        for scale in setup.scales:
            packer = Packer(setup, family, noises(family), scale, segment_shots)
            yield from ((family, batch) for batch in packer.batches(probes))
