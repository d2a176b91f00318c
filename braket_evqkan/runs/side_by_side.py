"""Measuring with circuits, on as many sites at once as work.

A round's circuits of one family are dealt out over the sites that passed the survey. They travel in
bundles, each with its own readout and control circuits, which correct each site in that bundle. A
device that has no noise, or that places the qubits itself, is one site with no survey.

Work goes on by one step, repeated: take the next round that the ledger holds, or else run what is
still lacking. So a resume, a recalibration and a failed site all take the same way.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.batching import Bundle
from braket_evqkan.cost.estimate import qpu_fees
from braket_evqkan.devices.compiler import calibration_circuits
from braket_evqkan.devices.sampler import Reply, Request, Sampler, SurveyError, Watch
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.chain import Probe
from braket_evqkan.runs.dealing import deal
from braket_evqkan.runs.manifest import CarriedBundle, Manifest
from braket_evqkan.runs.measurer import Measurement, Measurer, stratum_spreads
from braket_evqkan.runs.plan import bundles_of, first_bundles, room_for, shots_by_family
from braket_evqkan.runs.schedule import PlannedRound
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_book import SiteBook
from braket_evqkan.runs.site_noise import SiteNoise, expected_bias
from braket_evqkan.runs.survey import (
    SurveyedSite,
    describe_survey,
    unreadable,
)
from braket_evqkan.runs.tally import Returned, Tally, failed_controls, uncontrolled

if TYPE_CHECKING:
    from braket_evqkan.cost.paid_run import PaidRun

# Circuits whose sites failed are run again on the others, up to this many times in all.
MAX_TRIES = 3
_CONTROLS = 1  # The number of their batch in a request.

_Requests = list[tuple[CarriedBundle, Request]]


class SiteMeasurer(Measurer):
    """Surveys the chip once for each family, and then measures every round on the sites that work.

    `leg_shots` are those of the work's `Plan`.
    """

    def __init__(self, device: "Sampler | PaidRun", setup: DeviceSetup, leg_shots: int = 0) -> None:
        super().__init__(setup.scales)
        self.book, self._leg_shots = SiteBook(setup), leg_shots
        self._sampler = device if isinstance(device, Sampler) else None
        self._paid = None if isinstance(device, Sampler) else device
        self._first_noises: dict[Family, SiteNoise] = {}
        # By stage: the rounds that have come back, and how many ran whole on the present sites.
        self._returned: dict[int, list[tuple[Manifest, list[Returned]]]] = defaultdict(list)
        self._tries: Counter[int] = Counter()

    @property
    def setup(self) -> DeviceSetup:
        return self.book.setup

    @property
    def sites(self) -> list[SurveyedSite]:
        return self.book.sites

    def resume(self, sites: Sequence[SurveyedSite], readouts: list[Counts], stage: int) -> None:
        super().resume(sites, readouts, stage)
        self.book = SiteBook(self.setup, sites)

    def site_noise(self, family: Family) -> SiteNoise:
        return self.book.site_noise(family)

    def survey(self, planned: Sequence[PlannedRound]) -> None:
        self.book.expect(shots_by_family(planned))
        lone = self.setup.corrects and not self.setup.surveys
        plan = partial(self._readout_circuits, planned) if lone else self.book.surveys
        while ((lone and not self.readouts) or self.book.is_searching) and self._step(plan):
            pass
        self.warnings += self.book.require_sites()

    def afford(self, planned: Sequence[PlannedRound]) -> None:
        if (paid := self._paid) and self.sites:
            bundles = bundles_of(self.setup, planned, self.book.site_noise, self._leg_shots)
            fees = qpu_fees((one for _, one in bundles), paid.price, paid.packing)
            paid.afford(fees, describe_survey(self.sites))

    def read(self, round_: Sequence[Sequence[Probe]]) -> list[Measurement]:
        """Rows that the device failed get no counts, and are entered in `failed`."""
        tallies = [Tally(probes, self.scales) for probes in round_]
        with suppress(SurveyError):  # `_rest` meets it again, and hands over what there is.
            self.survey([PlannedRound(tuple(tally.asked)) for tally in tallies])
        for tally in tallies:
            self._first_noises.setdefault(tally.family, self.book.site_noise(tally.family))
        while True:
            for manifest, bundles in self._returned.pop(self.stage, ()):
                for tally in tallies:
                    tally.add(manifest.probes, bundles)
            lacking = any(tally.incomplete.any() for tally in tallies)
            if not (lacking and self._step(partial(self._rest, tallies), tallies)):
                break
        self.stage += 1
        return [self._measurement(tally) for tally in tallies]

    def _measurement(self, tally: Tally) -> Measurement:
        ends = np.cumsum([len(probe.rows) for probe in tally.probes])
        for probe, failed in zip(tally.probes, np.split(tally.incomplete, ends), strict=False):
            if rows := probe.rows[failed].tolist():
                self.failed.setdefault(probe.label.purpose, set()).update(rows)
        bias = expected_bias(tally.family, self.book.site_noise(tally.family), self.setup)
        asked = [probe.asked for probe in tally.probes]
        return Measurement(tally.family.name, asked, tally.readings(), bias)

    def _step(self, plan: Callable[[], _Requests], tallies: Sequence[Tally] = ()) -> bool:
        """Take one more round, and say whether there was any."""
        paid = self._paid
        if not (bought := paid.recall() if paid else None):
            if (paid and paid.stopped) or not (wanted := plan()):
                return False
            bundles, requests = zip(*wanted, strict=True)
            manifest = Manifest.model_construct(bundles=bundles)
            if bundles[0].slots:
                probes = [probe for tally in tallies for probe in tally.carried]
                manifest = manifest.model_copy(update={"stage": self.stage, "probes": probes})
            if self._sampler:
                self._take(manifest, self._sampler.sample(requests))
            bought = paid.buy(requests, manifest.model_dump(mode="json")) if paid else None
        if paid and bought:
            source = paid.log.folder / f"round-{paid.rounds_done - 1}.json"
            self._take(Manifest.parse(bought.contents, source), bought.replies)
            if bought.starts_over:
                self.book.start_over(replace(self.setup, profile=paid.profile))
                self._tries.clear()
        return True

    def _readout_circuits(self, planned: Sequence[PlannedRound]) -> _Requests:
        [bundle] = first_bundles(self.setup, planned)
        circuits = calibration_circuits(range(bundle.qubits), self.setup.profile, native=False)
        return [(CarriedBundle(shots=bundle.shots), Request([circuits], bundle.shots))]

    def _rest(self, tallies: Sequence[Tally]) -> _Requests:
        """What to run next for the rows that are incomplete; nothing, if they are given up."""
        if self.book.is_searching:
            return self.book.surveys()
        try:
            self.warnings += self.book.require_sites()
        except SurveyError as error:  # What was bought before is still to be handed over.
            self.warnings += [str(error)] * (str(error) not in self.warnings)
            return []
        if (tries := self._tries[self.stage]) >= MAX_TRIES:
            return []
        wanted = [each for tally in tallies for each in self._deal(tally)]
        today = [site for site in self.sites if not site.outdated]
        if (paid := self._paid) and (tries or len(today) < len(self.sites)):
            fees = qpu_fees((Bundle.of(one) for _, one in wanted), paid.price, paid.packing)
            if not tries:
                paid.afford(fees, describe_survey(today))
            elif not paid.fits(fees):
                return []
        return wanted

    def _deal(self, tally: Tally) -> Iterator[tuple[CarriedBundle, Request]]:
        setup, family, probes = self.setup, tally.family, tally.probes
        sites = [site.qubits for site in self.book.working(family)]
        if setup.surveys and not sites:
            return
        site_noise = self.book.site_noise(family)
        spreads, more, noise = np.ones(tally.size), 1.0, site_noise.moments[1]
        if setup.options.precision and sites:
            spreads = np.concatenate([stratum_spreads(probe, noise - 1) for probe in probes])
            # The rows' shots were worked out for the sites of the first survey.
            more = max(noise / self._first_noises[family].moments[1], 1)
        for scale in (scale for scale, lacking in tally.lacking.items() if lacking.any()):
            room = room_for(setup, family, site_noise, scale, self._leg_shots)
            template, lacking = setup.template(family, scale), more * tally.lacking[scale]
            for carried, request in deal(probes, lacking, spreads, template, sites, room):
                if self._paid and carried.controls_before:
                    failed = partial(failed_controls, carried.sites, self.book.health(carried))
                    yield carried, replace(request, watch=Watch(_CONTROLS, failed))
                else:
                    yield carried, request

    def _take(self, manifest: Manifest, replies: Sequence[Reply]) -> None:
        pairs = zip(manifest.bundles, replies, strict=True)
        if manifest.stage is None:
            for carried, reply in pairs:
                if all(parts[0].shots.all() for parts in reply):
                    self._take_survey(carried, reply)
            return
        returned = [
            self.book.take_rows(carried, reply)
            if carried.controls_before
            else uncontrolled(carried, reply, self.readouts)
            for carried, reply in pairs
        ]
        self._returned[manifest.stage].append((manifest, returned))
        if any(one.chip_failed for one in returned):
            self._tries[manifest.stage] = MAX_TRIES
        elif all(one.sound.all() for one in returned):
            self._tries[manifest.stage] += 1

    def _take_survey(self, carried: CarriedBundle, reply: Reply) -> None:
        if carried.family:
            self.book.take_survey(carried, reply)
            return
        [self.readouts] = reply
        if qubits := unreadable(self.readouts[0]):
            self.warnings.append(
                f"Qubits {qubits} hardly told 0 from 1 in the readout circuits. Do not trust these "
                "results."
            )
