"""What is known of a chip's sites during a run: their surveys, and what they have done since."""

from collections.abc import Mapping, Sequence

import numpy as np

from braket_evqkan.circuits.family import Family
from braket_evqkan.devices.sampler import Reply, Request, SurveyError
from braket_evqkan.measurement.controls import Controlled
from braket_evqkan.measurement.health import Healthy
from braket_evqkan.runs.manifest import CarriedBundle
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoise, listed_noise
from braket_evqkan.runs.survey import (
    Survey,
    SurveyedSite,
    describe_survey,
    least_signal,
    measured_noise,
)
from braket_evqkan.runs.tally import Returned, controlled

# Consecutive sites are this far apart in their ranking, so that each row gets good and poor ones.
_GOLDEN = (5**0.5 - 1) / 2


class SiteBook:
    """`sites` has every site that was tried, starting with those that are given."""

    def __init__(self, setup: DeviceSetup, sites: Sequence[SurveyedSite] = ()) -> None:
        self.setup = setup
        self._shots: Mapping[Family, int] = {}
        self._surveys: dict[Family, Survey] = {}
        self._enter(list(sites))

    def expect(self, shots: Mapping[Family, int]) -> None:
        """Begin a survey for each family that has had none, if it needs `shots` in all."""
        self._shots = {**shots, **self._shots}
        for family, total in self._shots.items() if self.setup.surveys else ():
            if family not in self._surveys and not self._tried(family):
                self._surveys[family] = Survey(self.setup, family, total)

    def surveys(self) -> list[tuple[CarriedBundle, Request]]:
        """What the search for sites has still to run."""
        return [survey.request() for survey in self._surveys.values() if survey.next_sites]

    @property
    def is_searching(self) -> bool:
        return any(survey.next_sites for survey in self._surveys.values())

    def take_survey(self, carried: CarriedBundle, reply: Reply) -> None:
        for family, survey in self._surveys.items():
            if family.name == carried.family:
                survey.absorb(carried, reply)
                others = [s for s in self.sites if s.outdated or s.family != family.name]
                self._enter([*others, *survey.verdicts()])

    def take_rows(self, carried: CarriedBundle, reply: Reply) -> Returned:
        """Judge a bundle by its controls. A site that has died or clearly weakened is given up."""
        setup, numbers = self.setup, self._numbers(carried)
        self._surveys = {f: s for f, s in self._surveys.items() if f.name != carried.family}
        judged = not setup.profile.own_device and self.sites[numbers[0]].verdict != "last resort"
        found = controlled(carried, reply, self.health(carried), len(setup.scales) == 1, judged)
        if not judged:
            return found
        least = sum(least_signal(setup, f) for f in self._shots if f.name == carried.family)
        number_of = {site.layout: k for site, k in zip(carried.sites, numbers, strict=True)}
        failed = {numbers[place] for place in found.dead_sites}
        weak = set()
        for reading in found.readings:
            seen, number = reading.calibration, number_of[reading.layout]
            floor = min(least, self.sites[number].signal) ** carried.scale
            if isinstance(seen, Controlled) and seen.signal + 3 * seen.signal_stderr < floor:
                weak.add(number)
        if failed := failed | weak:
            numbered = enumerate(self.sites)
            self._enter(
                [site.judged("failed later") if k in failed else site for k, site in numbered]
            )
        readings = [each for each in found.readings if number_of[each.layout] not in weak]
        return found._replace(readings=readings)

    def health(self, carried: CarriedBundle) -> list[Healthy]:
        """What each site of a bundle should give, by its latest survey."""
        keys = [(number, carried.scale) for number in self._numbers(carried)]
        for number, scale in set(keys).difference(self._healthy):
            self._healthy[number, scale] = self.sites[number].healthy(scale)
        return [self._healthy[key] for key in keys]

    def working(self, family: Family) -> list[SurveyedSite]:
        """The sites that run `family`, in the order in which slots are dealt."""
        used = [site for site in self._tried(family) if site.verdict in ("used", "last resort")]
        used.sort(key=lambda site: site.noise)
        return [used[k] for k in np.argsort(np.arange(len(used)) * _GOLDEN % 1)]

    def site_noise(self, family: Family) -> SiteNoise:
        """What the survey found for `family`, or else what the device lists."""
        if family not in self._site_noises:
            sites = self.working(family)
            found = measured_noise(sites) if sites else listed_noise(self.setup, family)
            self._site_noises[family] = found
        return self._site_noises[family]

    def require_sites(self) -> list[str]:
        """Where no site works, a paid run stops. A free one takes the best, and gets a warning."""
        warnings = []
        for family in self._shots:
            if not (sites := self._tried(family)) or any(site.in_use for site in sites):
                continue
            best = max(sites, key=lambda site: site.signal)
            problem = (
                f"No site of {self.setup.profile.name} works for these circuits. "
                f"{describe_survey(sites)} The best had {max(best.signal, 0):.0%} of the signal."
            )
            if self.setup.profile.paid:
                raise SurveyError(problem + family.advice)
            warnings.append(f"{problem} It was used all the same, where a paid run would stop.")
            self._enter([s.judged("last resort") if s is best else s for s in self.sites])
        return warnings

    def start_over(self, setup: DeviceSetup) -> None:
        """The device has changed or failed, so every family is surveyed again."""
        self.setup, self._surveys = setup, {}
        self._enter([site.model_copy(update={"outdated": True}) for site in self.sites])
        self.expect({})

    def _tried(self, family: Family) -> list[SurveyedSite]:
        return [site for site in self.sites if site.family == family.name and not site.outdated]

    def _numbers(self, carried: CarriedBundle) -> list[int]:
        latest = {s.qubits: k for k, s in enumerate(self.sites) if s.family == carried.family}
        return [latest[site.qubits] for site in carried.sites]

    def _enter(self, sites: list[SurveyedSite]) -> None:
        self.sites = sites
        self._site_noises: dict[Family, SiteNoise] = {}
        self._healthy: dict[tuple[int, int], Healthy] = {}
