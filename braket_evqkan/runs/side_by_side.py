"""Measuring on many sites at once, and what that will ask of a device.

A round's circuits of one shape are dealt out over the sites that passed the survey. They travel in
bundles, each with its own readout and control circuits, which correct each site in that bundle.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.circuits.synthesis import mirrored
from braket_evqkan.cost.batching import Bundle, Demand, Round, Workload
from braket_evqkan.cost.slots import READOUT_CIRCUITS, Room, SlotLayout, lay_out
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.sampler import Recalibrated, Request, Sampler, SurveyError
from braket_evqkan.devices.sites import side_by_side
from braket_evqkan.measurement.controls import SiteCalibration, SiteCounts, decode_sites
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolate
from braket_evqkan.runs.measure import Measurer, Probe, stratum_spreads
from braket_evqkan.runs.schedule import (
    DeviceSetup,
    PlannedRound,
    RowShots,
    Setting,
    purpose_at,
    tally_shots,
)
from braket_evqkan.runs.survey import (
    MANY_SITES,
    MAX_SURVEYS,
    Outlook,
    Outlooks,
    Survey,
    SurveyedSite,
    calibration_batches,
    describe_survey,
    idle_gates,
    least_signal,
    list_packing,
    listed_outlook,
    measured_outlook,
    shallower,
    survey_round,
)

# Consecutive sites are this far apart in their ranking, so that each row gets good and poor ones.
_GOLDEN = (5**0.5 - 1) / 2


def site_workload(
    setup: DeviceSetup,
    planned: Callable[[Outlooks], Sequence[PlannedRound]],
    notes: Sequence[str] = (),
) -> Workload:
    """What the rounds that are `planned` for an outlook take: on a rough day, and as listed."""

    def rounds_on(outlooks: Outlooks) -> list[Round]:
        return site_rounds(setup, planned(outlooks), outlooks)

    listed = partial(listed_outlook, setup)
    outlooks = list(map(listed, _shapes(planned(listed))))
    survey = survey_round(setup, outlooks)
    expected = (survey, *rounds_on(listed))
    if not setup.profile.paid:
        return Workload(setup.profile, expected, True, tuple(notes))
    # On many sites, a day that needs every survey is a bad one, which the total need not cover.
    few = min(outlook.n_sites for outlook in outlooks) < MANY_SITES
    rough = rounds_on(partial(listed_outlook, setup, rough=True))
    most = max(
        (replace(survey, repeats=MAX_SURVEYS if few else 2), *rough),
        (replace(survey, repeats=MAX_SURVEYS), *expected[1:]),
        key=list_packing(setup).weigh,
    )
    return Workload(setup.profile, most, True, tuple(notes), expected)


def site_rounds(
    setup: DeviceSetup, planned: Iterable[PlannedRound], outlooks: Outlooks
) -> list[Round]:
    """What `SiteMeasurer.measure` will request. Circuits that cannot run are refused."""
    rounds = []
    for rows, repeats in planned:
        bundles: list[Bundle] = []
        for shape in dict.fromkeys(each.shape for each in rows):
            alike = [each for each in rows if each.shape == shape]
            for scale in setup.scales:
                check_circuits(setup.template(shape, scale).example, None, setup.profile)
                room = _room(setup, outlooks(shape), scale)
                purpose = purpose_at(alike[0].purpose, scale)
                for layout in _lay_out([each.shots for each in alike], shape.strata, room):
                    bundles += _bundles(layout, room, purpose)
        rounds.append(Round((), repeats, tuple(bundles)))
    return rounds


def _shapes(planned: Iterable[PlannedRound]) -> list[Shape]:
    return list(dict.fromkeys(each.shape for round_ in planned for each in round_.rows))


def _room(setup: DeviceSetup, outlook: Outlook, scale: int) -> Room:
    profile, (weight, value) = setup.profile, outlook.moments
    # Both a control's slope and its offset count, and a row's shot has less variance than `value`.
    noise = max(1.5 * (value - weight) / (value - 0.3), 0.02) * setup.options.readout_correction
    return Room(
        list_packing(setup),
        outlook.n_sites,
        outlook.n_sites * outlook.gates * scale + idle_gates(setup),
        min(outlook.n_sites * outlook.qubits, profile.n_qubits),
        round(noise, 3),
        round(value, 2),
        precise=setup.options.precision is not None,
        bounded=profile.paid,
    )


def _lay_out(shots: Sequence[Array], strata: int, room: Room) -> tuple[SlotLayout, ...]:
    rows: Counter[int] = Counter()
    for levels, counts in map(tally_shots, shots):
        for level, number in zip(_even(levels, strata).tolist(), counts.tolist(), strict=True):
            rows[level] += number
    return lay_out(*zip(*sorted(rows.items()), strict=True), strata, room)


def _even(shots: Array, strata: int) -> Array:
    return -(-shots // strata) * strata


def _bundles(layout: SlotLayout, room: Room, purpose: str) -> Iterator[Bundle]:
    demand = partial(Demand, shots=layout.shots, gates=room.gates, qubits=room.qubits)
    calibration = [demand("calibration", READOUT_CIRCUITS + layout.controls)] * bool(
        layout.controls
    )
    for number, size in layout.bundle_sizes:
        yield Bundle((*calibration, demand(purpose, size)), number)


class SiteReading(NamedTuple):
    """The counts of `SiteMeasurer.sites[site]` in one bundle, as in `SiteCounts`."""

    site: int
    circuits: Array
    counts: Counts
    readout: Counts | None = None
    controls: Counts | None = None
    failed: bool = False


class SiteRound(NamedTuple):
    """Probes of one shape, whose circuits are numbered in turn, and each noise scale's readings."""

    probes: list[Probe]
    readings: list[list[SiteReading]]


class _Bundle(NamedTuple):
    """Requests that share a task. `slots[wide circuit, site]` has the circuits' numbers."""

    sites: list[int]
    requests: list[Request]
    slots: Array


class SiteMeasurer(Measurer):
    """Surveys the chip once for each shape, and then measures every round on the sites that work.

    `sites` has every site that was tried. Work that goes on from a checkpoint passes them back in.
    With `log` set, `rounds` keeps what was read.
    """

    def __init__(
        self, sampler: Sampler, setup: DeviceSetup, sites: Sequence[SurveyedSite] = ()
    ) -> None:
        super().__init__(setup.scales)
        self._sampler, self.setup, self.sites = sampler, setup, list(sites)
        self._outlooks: dict[Shape, Outlook] = {}
        self._decoder = SiteDecoder(self.sites, self.scales)
        self.rounds: list[SiteRound] = []
        self.warnings: list[str] = []

    def survey(self, planned: Iterable[PlannedRound]) -> None:
        """Find working sites for those shapes of the `planned` rounds that have none yet."""
        shots: Counter[Shape] = Counter()
        for rows, repeats in planned:
            for shape, each, _ in rows:
                shots[shape] += repeats * int(each.sum())
        while new := [shape for shape in shots if not self._in_use(shape)]:
            surveys = [Survey(self.setup, shape, shots[shape]) for shape in new]
            try:
                while busy := [survey for survey in surveys if survey.next_sites]:
                    asked = [survey.requests(number) for number, survey in enumerate(busy)]
                    counts = iter(self._sampler.sample([r for each in asked for r in each]))
                    for survey, requests in zip(busy, asked, strict=True):
                        survey.absorb(_counts_of(requests, counts))
            except Recalibrated as change:
                self._start_over(change)
                continue
            for survey in surveys:
                self.sites += self._at_least_one(survey.verdicts())

    def outlook(self, shape: Shape) -> Outlook:
        """What the survey found for `shape`."""
        if shape not in self._outlooks:
            sites = [self.sites[number] for number in self._in_use(shape)]
            self._outlooks[shape] = measured_outlook(self.setup.template(shape), sites)
        return self._outlooks[shape]

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        by_shape: dict[Shape, list[Probe]] = defaultdict(list)
        for probe in probes:
            by_shape[probe.setting.shape].append(probe)
        rounds = [SiteRound(alike, [[] for _ in self.scales]) for alike in by_shape.values()]
        self._read(rounds)
        if self.log is not None:
            self.rounds += rounds
        found: dict[Probe, Estimate] = {}
        for alike, readings in rounds:
            asked = [(probe.setting, len(probe.shots)) for probe in alike]
            found |= zip(alike, self._decoder.decode(asked, readings), strict=True)
        return [found[probe] for probe in probes]

    def _read(self, rounds: Sequence[SiteRound]) -> None:
        """Fill in the readings. After a recalibration, what did not run is placed anew."""
        # For each round and noise scale: the shots of rows, or those that circuits still lack.
        needs: dict[tuple[int, int], tuple[Array, Array | None]] = {
            (k, j): (np.concatenate([probe.shots for probe in one.probes]), None)
            for k, one in enumerate(rounds)
            for j in range(len(self.scales))
        }
        while needs:
            rows = (
                RowShots(rounds[k].probes[0].setting.shape, n[0], "") for (k, _), n in needs.items()
            )
            self.survey([PlannedRound(tuple(rows))])
            numbers = count()
            bundles = [
                ((k, j), bundle)
                for (k, j), need in needs.items()
                for bundle in self._bundles(rounds[k].probes, self.scales[j], *need, numbers)
            ]
            change = None
            try:
                counts = iter(self._sampler.sample([r for _, b in bundles for r in b.requests]))
            except Recalibrated as error:
                change, counts = error, iter(error.counts)
            lacking: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
            for (k, j), bundle in bundles:
                found = _counts_of(bundle.requests, counts)
                rounds[k].readings[j] += self._readings(bundle, found, self.scales[j])
                for circuit in bundle.slots[~_ran(found)].ravel().tolist():
                    if circuit >= 0:
                        lacking[k, j][circuit] += int(bundle.requests[0].shots[0])
            needs = {
                key: (np.array([*shots.values()]), np.array([*shots]))
                for key, shots in lacking.items()
            }
            if change:
                self._start_over(change)

    def _bundles(
        self,
        probes: Sequence[Probe],
        scale: int,
        shots: Array,
        lone: Array | None,
        numbers: Iterator[int],
    ) -> Iterator[_Bundle]:
        """Bundles that give each row its `shots`, or each of the circuits `lone` if given."""
        shape = probes[0].setting.shape
        template, used = self.setup.template(shape, scale), self._in_use(shape)
        sites = [self.sites[number].qubits for number in used]
        start = np.concatenate([probe.start_angles for probe in probes])
        angles = np.concatenate([probe.angles for probe in probes])
        both = template.bind(
            *map(np.concatenate, zip((start, angles), mirrored(start, angles), strict=True))
        )
        strata = shape.strata if lone is None else 1
        spreads = np.ones((len(shots), strata))
        if self.setup.options.precision and lone is None:
            noise = self.outlook(shape).moments[1] - 1
            spreads = np.concatenate([stratum_spreads(probe, noise) for probe in probes])
        purpose = purpose_at(probes[0].purpose, scale)
        for layout in _lay_out([shots], strata, _room(self.setup, self.outlook(shape), scale)):
            slots, mirror = _deal(layout, _even(shots, strata), spreads, len(sites))
            if lone is not None:
                slots = np.where(slots < 0, -1, lone[slots])
            picks = slots.clip(0) + mirror * (len(both) // 2)
            calibration = (
                calibration_batches(template, sites, layout.controls) if layout.controls else ()
            )
            for rows in np.array_split(np.arange(layout.wide), layout.bundles):
                wide = side_by_side(template, sites, [both[column] for column in picks[rows].T])
                request = partial(_request, shots=layout.shots, bundle=next(numbers))
                requests = [request(batch, "calibration") for batch in calibration]
                yield _Bundle(used, [*requests, request(wide, purpose)], slots[rows])

    def _readings(
        self, bundle: _Bundle, found: Sequence[Sequence[Counts]], scale: int
    ) -> Iterator[SiteReading]:
        if not (ran := _ran(found)).any():
            return
        for place, number in enumerate(bundle.sites):
            *calibration, counts = (parts[place] for parts in found)
            circuits = np.where(ran, bundle.slots[:, place], -1)
            if (circuits < 0).all():
                continue
            readout, controls = calibration or (None, None)
            reading = SiteReading(number, circuits, counts, readout, controls)
            site = self.sites[number]
            seen = self._decoder.calibration(reading)
            least = least_signal(self.setup, site.shape) ** scale
            if seen and seen.signal + 3 * seen.signal_stderr < min(least, site.signal**scale):
                reading = reading._replace(failed=True)
                self.sites[number] = site.judged("failed later")
            yield reading

    def _in_use(self, shape: Shape) -> list[int]:
        """The numbers of the sites that run `shape`, in the order in which slots are dealt."""
        numbered = ((k, site) for k, site in enumerate(self.sites) if not site.outdated)
        used = [k for k, site in numbered if site.in_use and site.shape == shape]
        used.sort(key=lambda k: self.sites[k].noise)
        return [used[k] for k in np.argsort(np.arange(len(used)) * _GOLDEN % 1)]

    def _start_over(self, change: Recalibrated) -> None:
        self.setup = replace(self.setup, profile=change.profile)
        self.sites[:] = [site.model_copy(update={"outdated": True}) for site in self.sites]
        self._outlooks.clear()

    def _at_least_one(self, sites: list[SurveyedSite]) -> list[SurveyedSite]:
        """Where no site works, a paid run stops, and a free one shows what the best would give."""
        if any(site.in_use for site in sites):
            return sites
        best = max(sites, key=lambda site: site.signal)
        problem = (
            f"No site of {self.setup.profile.name} works for these circuits. "
            f"{describe_survey(sites)} The best had {max(best.signal, 0):.0%} of the signal."
        )
        if self.setup.profile.paid:
            raise SurveyError(f"{problem}{shallower([best.shape])}")
        self.warnings.append(f"{problem} It was used all the same, where a paid run would stop.")
        return [site.judged("used") if site is best else site for site in sites]


class SiteDecoder:
    """Turns the readings of `sites` into estimates, for a run and for its record alike."""

    def __init__(self, sites: Sequence[SurveyedSite], scales: Sequence[int]) -> None:
        self._sites, self._scales = sites, scales
        self._surveyed_readouts: dict[int, Counts] = {}
        self._calibrations: dict[Counts, SiteCalibration] = {}

    def calibration(self, reading: SiteReading) -> SiteCalibration | None:
        """The survey's readout is pooled with the bundle's. The controls take up any drift."""
        if reading.readout is None or reading.controls is None:
            return None
        site = self._sites[reading.site]
        if reading.site not in self._surveyed_readouts:
            self._surveyed_readouts[reading.site] = site.readout.unpack()
        readouts = self._surveyed_readouts[reading.site], reading.readout
        rescales = len(self._scales) == 1
        new = SiteCalibration(site.shape, site.layout, readouts, reading.controls, rescales)
        return self._calibrations.setdefault(reading.controls, new)

    def decode(
        self, asked: Sequence[tuple[Setting, int]], readings: Sequence[Sequence[SiteReading]]
    ) -> list[Estimate]:
        """Estimate the strings of each setting for its number of rows."""
        paulis = list(dict.fromkeys(pauli for setting, _ in asked for pauli in setting.paulis))
        ends = np.cumsum([n_rows for _, n_rows in asked]).tolist()
        at_scales = [
            decode_sites([*map(self._counts, each)], ends[-1], paulis) for each in readings
        ]
        self._calibrations.clear()
        found = extrapolate(at_scales, self._scales)
        return [
            found.take(slice(end - n_rows, end)).map(
                np.eye(len(paulis))[:, [paulis.index(pauli) for pauli in setting.paulis]]
            )
            for (setting, n_rows), end in zip(asked, ends, strict=True)
        ]

    def _counts(self, reading: SiteReading) -> SiteCounts:
        layout, calibration = self._sites[reading.site].layout, self.calibration(reading)
        return SiteCounts(layout, reading.circuits, reading.counts, calibration, reading.failed)


def _deal(layout: SlotLayout, shots: Array, spreads: Array, n_sites: int) -> tuple[Array, Array]:
    """Return [wide circuit, site]: each slot's circuit, and whether it is mirrored.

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
    circuits = (rows[:, None] * strata + np.arange(strata)).ravel().repeat(slots.ravel())
    # A circuit's repeats follow each other, so they lie on different sites and take turns.
    places = np.arange(layout.wide * n_sites)
    mirror = (places + np.pad(circuits // strata, (0, len(places) - len(circuits)))) % 2
    circuits = np.pad(circuits, (0, len(places) - len(circuits)), constant_values=-1)
    return circuits.reshape(-1, n_sites), mirror.reshape(-1, n_sites)


def _request(batch: CircuitBatch, purpose: str, shots: int, bundle: int) -> Request:
    return Request(batch, np.full(len(batch), shots), purpose, bundle)


def _counts_of(requests: Sequence[Request], counts: Iterator[Counts]) -> list[list[Counts]]:
    return [list(islice(counts, len(request.circuits.parts))) for request in requests]


def _ran(found: Sequence[Sequence[Counts]]) -> Array:
    """Which wide circuits of a bundle's rows have counts, and controls to correct them by."""
    *calibration, rows = (parts[0].shots > 0 for parts in found)
    return rows & all(each.all() for each in calibration)
