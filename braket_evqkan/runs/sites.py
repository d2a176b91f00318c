"""What is known of a chip's sites during a run: their surveys, and what they have done since."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.compiler import calibration_circuits
from braket_evqkan.devices.manifest import BatchContents
from braket_evqkan.devices.sampler import Reply, SurveyError
from braket_evqkan.measurement.controls import Controlled
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.faults import FaultFinder, Misses
from braket_evqkan.measurement.health import Healthy
from braket_evqkan.runs.plan import first_batches, shots_by_family
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.received import Received, controlled, failed_controls, uncontrolled
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoise, listed_noise
from braket_evqkan.runs.survey import (
    Survey,
    SurveyedSite,
    describe_survey,
    least_signal,
    measured_noise,
    unreadable,
)

# Consecutive sites are this far apart in their ranking, so that each row gets good and poor ones.
_GOLDEN = (5**0.5 - 1) / 2
_LEFT_OUT = (
    "The chip had gross faults in some circuits, whose shots were left out. The error bars allow "
    "for that, and a record keeps their counts."
)


class Sites:
    """Where circuits run. `surveyed` has every site that was tried.

    A device that has no noise, or that places the qubits itself, is one site with no survey. If it
    has noise, `readouts` are the counts of the two readout circuits that stand in for one.
    The families that are `deferred` are expected, but their turn to be surveyed has not come.
    """

    def __init__(
        self,
        setup: DeviceSetup,
        surveyed: Sequence[SurveyedSite] = (),
        readouts: Sequence[Counts] = (),
    ) -> None:
        self.setup, self.readouts = setup, readouts
        self.warnings: list[str] = []
        self._finders: dict[tuple[str, int], FaultFinder] = {}
        self.deferred: Collection[Family] = ()
        self._shots: Mapping[Family, int] = {}
        self._surveys: dict[Family, Survey] = {}
        self._readout: list[Batch] = []
        self._enter(list(surveyed))

    def expect(self, planned: Sequence[Sequence[Probe]]) -> None:
        """Begin a survey for each family of the `planned` rounds that has had none."""
        self._shots = {**shots_by_family(planned), **self._shots}
        if not self.setup.surveys:
            self._readout = (
                [] if self.readouts or not planned else first_batches(self.setup, planned)
            )
            return
        for family, total in self._shots.items():
            if family not in self._surveys and not self._tried(family):
                self._surveys[family] = Survey(self.setup, family, total)

    @property
    def is_searching(self) -> bool:
        return bool(self._readout or self._due)

    @property
    def _due(self) -> list[Survey]:
        return [s for f, s in self._surveys.items() if s.next_sites and f not in self.deferred]

    def surveys(self) -> list[Batch]:
        """What the search for sites has still to run."""
        readout = partial(calibration_circuits, profile=self.setup.profile, native=False)
        return [
            *(batch.filled([readout(range(batch.qubits))]) for batch in self._readout),
            *(survey.batch() for survey in self._due),
        ]

    def take_survey(self, contents: BatchContents, reply: Reply) -> None:
        if not contents.family:
            [self.readouts], self._readout = reply, []
            if qubits := unreadable(self.readouts[0]):
                self.warnings.append(
                    f"Qubits {qubits} hardly told 0 from 1 in the readout circuits. Do not trust "
                    "these results."
                )
        for family, survey in self._surveys.items():
            if family.name == contents.family:
                survey.absorb(contents, reply)
                others = [s for s in self.surveyed if s.outdated or s.family != family.name]
                self._enter([*others, *survey.verdicts()])

    def take_rows(self, contents: BatchContents, reply: Reply) -> Received:
        """Judge a batch by its controls. A site that has died or clearly weakened is given up."""
        setup, numbers = self.setup, self._numbers(contents)
        judged = setup.profile.noisy and not setup.profile.own_device
        judged &= all(self.surveyed[number].verdict != "last resort" for number in numbers)
        if not contents.controls_before:
            return uncontrolled(contents, reply, self.readouts, judged)
        self._surveys = {f: s for f, s in self._surveys.items() if f.name != contents.family}
        found = controlled(contents, reply, self._health(contents), len(setup.scales) == 1, judged)
        if not judged:
            return found
        least = sum(least_signal(setup, f) for f in self._shots if f.name == contents.family)
        weak = np.zeros(len(numbers), bool)
        for place, (reading, number) in enumerate(zip(found.readings, numbers, strict=True)):
            floor = min(least, self.surveyed[number].signal) ** contents.scale
            if isinstance(seen := reading.calibration, Controlled):
                weak[place] = seen.signal + 3 * seen.signal_stderr < floor
        self._give_up(contents, [*found.dead_sites, *np.flatnonzero(weak)])
        return found.without(np.tile(weak, (len(found.sound), 1)))._replace(sound=found.sound)

    def judge_rows(self, batch: Received, misses: Misses) -> Received:
        """Leave out the slots with gross faults, and give up a site that they show to be broken."""
        contents = batch.contents
        key = contents.family, contents.scale
        faults, broken = self._finders.setdefault(key, FaultFinder(contents.scale)).judge(misses)
        if (faults & misses.used).any() and _LEFT_OUT not in self.warnings:
            self.warnings.append(_LEFT_OUT)
        self._give_up(contents, np.flatnonzero(broken))
        return batch.without(faults)

    def failed_controls(self, contents: BatchContents, reply: Reply) -> Array:
        return failed_controls(contents, self._health(contents), reply)

    def working(self, family: Family) -> list[SurveyedSite]:
        """The sites that run `family`, in the order in which slots are filled."""
        used = [site for site in self._tried(family) if site.verdict in ("used", "last resort")]
        used.sort(key=lambda site: site.noise)
        return [used[k] for k in np.argsort(np.arange(len(used)) * _GOLDEN % 1)]

    def noise(self, family: Family) -> SiteNoise:
        """What the survey found for `family`, or else what the device lists."""
        if family not in self._site_noises:
            sites = self.working(family)
            found = measured_noise(sites) if sites else listed_noise(self.setup, family)
            self._site_noises[family] = found
        return self._site_noises[family]

    def describe(self) -> list[str]:
        """Say what the latest survey found, if there was one."""
        today = [site for site in self.surveyed if not site.outdated]
        return [describe_survey(today)] if today else []

    def require_some(self) -> None:
        """Where no site works, a paid run stops. A free one takes the best, and gets a warning."""
        for family in (each for each in self._shots if each not in self.deferred):
            if not (sites := self._tried(family)) or any(site.in_use for site in sites):
                continue
            best = max(sites, key=lambda site: site.signal)
            problem = (
                f"No site of {self.setup.profile.name} works for these circuits. "
                f"{describe_survey(sites)} The best had {max(best.signal, 0):.0%} of the signal."
            )
            if self.setup.profile.paid:
                raise SurveyError(problem + family.advice)
            used = "It was used all the same, where a paid run would stop."
            self.warnings.append(f"{problem} {used}")
            self._enter([s.judged("last resort") if s is best else s for s in self.surveyed])

    def start_over(self, setup: DeviceSetup) -> None:
        """The device has changed or failed, so every family is surveyed again."""
        self.setup, self._surveys = setup, {}
        self._enter([site.model_copy(update={"outdated": True}) for site in self.surveyed])
        self.expect([])

    def _give_up(self, contents: BatchContents, places: Iterable[int]) -> None:
        numbers = self._numbers(contents)
        if failed := {numbers[place] for place in places}:
            numbered = enumerate(self.surveyed)
            self._enter([s.judged("failed later") if k in failed else s for k, s in numbered])

    def _health(self, contents: BatchContents) -> list[Healthy]:
        """What each site of a batch should give, by its latest survey."""
        keys = [(number, contents.scale) for number in self._numbers(contents)]
        answers = (f.controls.answers for f in self._shots if f.name == contents.family)
        certain = any((each.means[:, 0] == 1).all() for each in answers)
        for number, scale in set(keys).difference(self._healthy):
            self._healthy[number, scale] = self.surveyed[number].healthy(scale, certain)
        return [self._healthy[key] for key in keys]

    def _tried(self, family: Family) -> list[SurveyedSite]:
        return [site for site in self.surveyed if site.family == family.name and not site.outdated]

    def _numbers(self, contents: BatchContents) -> list[int]:
        latest = {s.qubits: k for k, s in enumerate(self.surveyed) if s.family == contents.family}
        return [latest[site.qubits] for site in contents.sites]

    def _enter(self, sites: list[SurveyedSite]) -> None:
        self.surveyed = sites
        self._site_noises: dict[Family, SiteNoise] = {}
        self._healthy: dict[tuple[int, int], Healthy] = {}
