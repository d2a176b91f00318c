"""Measuring with circuits, on as many sites at once as work.

A round's circuits of one family are packed into batches for the sites that passed the survey. Each
batch has its own readout and control circuits, which correct each site in that batch.

Work goes on by one step, repeated: take the next round that the sampler recalls, or else run what
is still lacking. So a resume, a recalibration and a failed site all take the same way.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from braket_evqkan.circuits.family import Family
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.manifest import Manifest
from braket_evqkan.devices.sampler import Sampled, Sampler, SurveyError
from braket_evqkan.runs.measurer import Measurement, Measurer, stratum_spreads
from braket_evqkan.runs.packing import Packer
from braket_evqkan.runs.plan import batches_of
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.received import FamilyCounts, Received
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoise, expected_bias
from braket_evqkan.runs.sites import Sites

# Circuits whose sites failed are run again on the others, up to this many times in all.
MAX_TRIES = 3


class SiteMeasurer(Measurer):
    """Surveys the chip once for each family, and then measures every round on the sites that work.

    `segment_shots` are those of the experiment's `Plan`.
    """

    def __init__(self, sampler: Sampler, setup: DeviceSetup, segment_shots: int = 0) -> None:
        super().__init__(setup.scales)
        self._sampler, self.sites, self._segment_shots = sampler, Sites(setup), segment_shots
        self._first_noises: dict[Family, SiteNoise] = {}
        # By stage: the rounds that have come back, and how many ran whole on the present sites.
        self._received: dict[int, list[tuple[Manifest, list[Received]]]] = defaultdict(list)
        self._tries: Counter[int] = Counter()

    def survey(self, planned: Sequence[Sequence[Probe]]) -> list[str]:
        self.sites.expect(planned)
        while self.sites.is_searching and self._step():
            pass
        self.sites.require_some()
        return [] if self._sampler.will_start_over else self.sites.describe()

    def afford(self, planned: Sequence[Sequence[Probe]]) -> None:
        if (sites := self.sites).surveyed:
            batches = batches_of(sites.setup, planned, sites.noise, self._segment_shots)
            self._sampler.afford((batch for _, batch in batches), *sites.describe())

    def catch_up(self) -> None:
        """Take every round that the sampler recalls, for whichever stage."""
        while sampled := self._sampler.recall():
            self._take(sampled)

    def read(self, round_: Sequence[Sequence[Probe]]) -> list[Measurement]:
        """Rows that the device failed get no counts, and are entered in `failed`."""
        counts = [FamilyCounts(probes, self.scales) for probes in round_]
        with suppress(SurveyError):  # `_lacking` meets it again, and hands over what there is.
            self.survey(round_)
        for each in counts:
            self._first_noises.setdefault(each.family, self.sites.noise(each.family))
        while True:
            for manifest, batches in self._received.pop(self.stage, ()):
                for each in counts:
                    each.add(manifest.probes, batches, self.sites.judge_rows)
            if not (any(each.incomplete.any() for each in counts) and self._step(counts)):
                break
        self.stage += 1
        return [self._measurement(each) for each in counts]

    def _measurement(self, counts: FamilyCounts) -> Measurement:
        ends = np.cumsum([len(probe.rows) for probe in counts.probes])
        for probe, failed in zip(counts.probes, np.split(counts.incomplete, ends), strict=False):
            if rows := probe.rows[failed].tolist():
                self.failed.setdefault(probe.purpose, set()).update(rows)
        bias = expected_bias(counts.family, self.sites.noise(counts.family), self.sites.setup)
        readings, left_out = counts.readings()
        return Measurement(counts.family.name, counts.labels, readings, bias, left_out)

    def _step(self, counts: Sequence[FamilyCounts] = ()) -> bool:
        """Take one more round, of the survey or for `counts`, and say whether there was any."""
        sampler = self._sampler
        if not (sampled := sampler.recall()) and not sampler.stopped:
            if self.sites.is_searching:
                sampled = sampler.sample(self.sites.surveys())
            elif batches := self._lacking(counts):
                labels = [label for each in counts for label in each.labels]
                sampled = sampler.sample(batches, self.stage, labels)
        if sampled:
            self._take(sampled)
        return sampled is not None

    def _lacking(self, counts: Sequence[FamilyCounts]) -> list[Batch]:
        """What to run next for the rows that are incomplete; nothing, if they are given up."""
        sites = self.sites
        try:
            sites.require_some()
        except SurveyError as error:  # What was bought before is still to be handed over.
            sites.warnings += [str(error)] * (str(error) not in sites.warnings)
            return []
        if (tries := self._tries[self.stage]) >= MAX_TRIES:
            return []
        batches = [batch for each in counts for batch in self._pack(each)]
        if tries:
            return batches if self._sampler.fits(batches) else []
        if any(site.outdated for site in sites.surveyed):
            self._sampler.afford(batches, *sites.describe())
        return batches

    def _pack(self, counts: FamilyCounts) -> Iterator[Batch]:
        setup, family, probes = self.sites.setup, counts.family, counts.probes
        sites, noise = (
            [site.qubits for site in self.sites.working(family)],
            self.sites.noise(family),
        )
        if setup.surveys and not sites:
            return
        spreads, more, moment = np.ones(counts.size), 1.0, noise.moments[1]
        if setup.options.precision and sites:
            spreads = np.concatenate([stratum_spreads(probe, moment - 1) for probe in probes])
            # The rows' shots were worked out for the sites of the first survey.
            more = max(moment / self._first_noises[family].moments[1], 1)
        for scale in (scale for scale, lacking in counts.lacking.items() if lacking.any()):
            packer = Packer(setup, family, noise, scale, self._segment_shots)
            for batch in packer.filled(probes, more * counts.lacking[scale], spreads, sites):
                watch = partial(self.sites.failed_controls, batch.contents)
                yield replace(batch, watch=watch) if batch.controls else batch

    def _take(self, sampled: Sampled) -> None:
        manifest, sites = sampled.manifest, self.sites
        pairs = zip(manifest.batches, sampled.replies, strict=True)
        if manifest.stage is None:
            for contents, reply in pairs:
                if all(kind[0].shots.all() for kind in reply):
                    sites.take_survey(contents, reply)
        else:
            received = [sites.take_rows(contents, reply) for contents, reply in pairs]
            self._received[manifest.stage].append((manifest, received))
            if any(one.chip_failed for one in received):
                self._tries[manifest.stage] = MAX_TRIES
            elif all(one.sound.all() for one in received):
                self._tries[manifest.stage] += 1
        if sampled.starts_over:
            sites.start_over(replace(sites.setup, profile=self._sampler.profile))
            self._tries.clear()
