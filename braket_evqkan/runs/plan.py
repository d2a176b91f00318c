"""What measuring will ask of a device. The price and the run both lay their rounds out by this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.batching import Bundle, Plan
from braket_evqkan.cost.exposure import leg_shots
from braket_evqkan.cost.slots import READOUT_CIRCUITS, Room, SlotLayout, lay_out
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.runs.schedule import PlannedRound, shots_per_circuit, tally_shots
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import (
    SiteNoise,
    SiteNoises,
    idle_gates,
    listed_noise,
    rough_day_factor,
)
from braket_evqkan.runs.survey import LEAST_SURVEY_SHOTS, MAX_SURVEYS, survey_bundle

# With fewer sites than this, one poor site matters, and `total` allows for every survey.
MANY_SITES = 6
# Without a survey, each of the two readout circuits gets this share of the run's shots, within
# these multiples of one row's: its error then stays below a row's own, at a small price.
READOUT_SHARE, READOUT_MULTIPLES = 0.05, (0.25, 4)


def plan_of(
    setup: DeviceSetup, planned: Sequence[PlannedRound], notes: Sequence[str], deep: bool
) -> Plan:
    """What the `planned` rounds take: on a chip that is as listed, and at most.

    With `deep`, a row that is lost in one round is left out of later ones.
    """
    listed = partial(listed_noise, setup)
    first = first_bundles(setup, planned)
    whole = [*first, *(bundle for _, bundle in bundles_of(setup, planned, listed, 0))]
    leg = leg_shots(setup.packing.weigh(whole), setup.packing) * setup.surveys
    rows = [*bundles_of(setup, planned, listed, leg)]
    expected = (*first, *(bundle for _, bundle in rows))
    if not (setup.surveys and setup.profile.paid):
        return Plan(setup.profile, expected, setup.surveys or deep, tuple(notes), leg_shots=leg)
    # On many sites, a day that needs every survey is a bad one, which the total need not cover.
    few = min(listed(family).n_sites for family, _ in rows) < MANY_SITES
    rough = [bundle.enlarged(rough_day_factor(setup, family)) for family, bundle in rows]
    most = max(
        (*(one.repeated(MAX_SURVEYS if few else 2) for one in first), *rough),
        (*(one.repeated(MAX_SURVEYS - 1) for one in first), *expected),
        key=setup.packing.weigh,
    )
    return Plan(setup.profile, most, True, tuple(notes), expected, leg_shots=leg)


def shots_by_family(planned: Iterable[PlannedRound]) -> Counter[Family]:
    shots: Counter[Family] = Counter()
    for rows, repeats in planned:
        for family, each, _ in rows:
            shots[family] += repeats * int(np.dot(*tally_shots(each)))
    return shots


def first_bundles(setup: DeviceSetup, planned: Sequence[PlannedRound]) -> list[Bundle]:
    """What comes before the rows: a survey for each family, or else two readout circuits."""
    shots = shots_by_family(planned)
    if setup.surveys:
        return [survey_bundle(setup, family, total) for family, total in shots.items()]
    if not setup.corrects:
        return []
    dearest = max(tally_shots(each.shots)[0][-1] for one in planned for each in one.rows)
    least, most = (multiple * dearest for multiple in READOUT_MULTIPLES)
    amount = np.clip(
        READOUT_SHARE * max(shots.values()), dearest if setup.options.precision else least, most
    )
    amount = min(max(amount, LEAST_SURVEY_SHOTS, setup.profile.min_shots), setup.profile.max_shots)
    width = max(family.width for family in shots)
    return [Bundle((("calibration", READOUT_CIRCUITS),), int(amount), width, width)]


def bundles_of(
    setup: DeviceSetup, planned: Iterable[PlannedRound], site_noises: SiteNoises, leg: int
) -> Iterator[tuple[Family, Bundle]]:
    """What measuring the `planned` rounds will request. Circuits that cannot run are refused."""
    for rows, repeats in planned:
        for family in dict.fromkeys(each.family for each in rows):
            own = [each for each in rows if each.family == family]
            for scale in setup.scales:
                check_circuits(setup.template(family, scale).example, None, setup.profile)
                room = room_for(setup, family, site_noises(family), scale, leg)
                purpose = own[0].purpose if scale == 1 else "mitigation"
                for layout in layouts_of([each.shots for each in own], family.strata, room):
                    known = [("calibration", READOUT_CIRCUITS + layout.controls)]
                    for number, size in layout.bundle_sizes:
                        purposes = (*known * bool(layout.controls), (purpose, size))
                        sizes = layout.shots, room.gates, room.qubits
                        yield family, Bundle(purposes, *sizes, number * repeats, layout.legs)


def room_for(
    setup: DeviceSetup, family: Family, site_noise: SiteNoise, scale: int, leg: int
) -> Room:
    profile, (weight, value) = setup.profile, site_noise.moments
    example = setup.template(family, scale).example
    # Both a control's slope and its offset count, and a row's shot has less variance than `value`.
    noise = max(1.5 * (value - weight) / (value - 0.3), 0.02) * (setup.corrects and setup.surveys)
    return Room(
        setup.packing,
        site_noise.n_sites,
        site_noise.n_sites * example.n_gates + idle_gates(setup) * setup.surveys,
        min(site_noise.n_sites * len(example.qubits), profile.n_qubits),
        round(noise, 3),
        round(value, 2),
        precise=setup.options.precision is not None,
        bounded=profile.paid,
        leg_shots=leg,
    )


def layouts_of(shots: Sequence[Array], strata: int, room: Room) -> tuple[SlotLayout, ...]:
    rows: Counter[int] = Counter()
    for levels, counts in map(tally_shots, shots):
        even = strata * shots_per_circuit(levels, strata)
        for level, number in zip(even.tolist(), counts.tolist(), strict=True):
            rows[level] += number
    return lay_out(*zip(*sorted(rows.items()), strict=True), strata, room)
