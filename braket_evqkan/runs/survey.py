"""The survey: finding out, by circuits of known outcome, which sites of a chip work today."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from math import exp
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from braket_evqkan.circuits.family import Family, Layout
from braket_evqkan.devices.batch import READOUT_CIRCUITS, Batch
from braket_evqkan.devices.manifest import BatchContents, SiteContents
from braket_evqkan.devices.routing import ADDED
from braket_evqkan.devices.sampler import Reply
from braket_evqkan.devices.sites import (
    Site,
    replacement_sites,
    side_by_side,
    spaced_sites,
)
from braket_evqkan.documents import Stored
from braket_evqkan.measurement.controls import MIN_SIGNAL, Controlled
from braket_evqkan.measurement.counts import Counts, StoredCounts
from braket_evqkan.measurement.health import Healthy, least_firing
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.runs.packing import known_circuits
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import (
    SiteNoise,
    first_sites,
    listed_noise,
    most_sites,
    own_noise,
)

# The idle qubits between sites, each time that they are thinned out. The last time, one is left.
GAPS = (1, 3, 0)
MAX_SURVEYS = 1 + len(GAPS)
# Where fewer sites than this share work, the fault is taken to be their crowding.
CROWDED = 0.4
# Replacements for failed sites are surveyed if they promise to save this many times the price.
PAYBACK = 2
# A survey aims to know each site's signal to this share of itself. It may spend the other share of
# what the rows cost, or else on shots one and a half times the fee of its task.
SIGNAL_PRECISION, SURVEY_SHARE = 0.05, 0.05
LEAST_SURVEY_SHOTS, MAX_SURVEY_CONTROLS = 100, 16
# A site may lose this many times the signal that is listed, as on a rough day, and this much more.
ROUGH_LOSS, SIGNAL_SLACK = 2.2, 0.2
MIN_CONTRAST = 0.5
# A site is left out if its shots are this many times noisier than those of the sites that are
# no worse.
MAX_NOISINESS = 2.5

Verdict = Literal[
    "used", "weak signal", "unreadable", "noisy", "spare", "failed later", "last resort"
]


class SurveyedSite(Stored):
    """One site as a survey found it.

    Attributes:
        family: The name of the circuits that it was to run.
        survey: The number of the survey, from 0. Later ones try replacements for sites that
            failed, or fewer sites that lie further apart.
        qubits: Its physical qubits. `couplers` are the pairs of them that have a gate, and
            `layout` says which are read for what.
        readout, controls, kickback: The survey's counts: all 0, all 1; the controls; and any
            circuit whose two-qubit gates should turn every postselected qubit to 1.
        signal: The share of a certain outcome that its gates left.
        noise, weight_noise: The mean squares of a corrected shot's value and weight, which are 1
            on a perfect site.
        verdict: "used"; dropped for a "weak signal", as "unreadable" or as "noisy"; "spare" if it
            worked but another survey's sites were used; "failed later" if it was used until the
            controls that ran with the rows fell short; or "last resort" if a free device used it
            because none worked.
        outdated: Whether the device was recalibrated after this, so that sites were chosen anew.
    """

    family: str
    survey: NonNegativeInt
    qubits: tuple[NonNegativeInt, ...]
    couplers: tuple[tuple[int, int], ...]
    layout: Layout
    readout: StoredCounts
    controls: StoredCounts
    kickback: StoredCounts | None
    signal: float
    noise: float
    weight_noise: float = 1.0
    verdict: Verdict
    outdated: bool = False

    @property
    def in_use(self) -> bool:
        return self.verdict in ("used", "failed later", "last resort")

    def judged(self, verdict: Verdict) -> Self:
        return self.model_copy(update={"verdict": verdict})

    def healthy(self, scale: int, certain: bool) -> Healthy:
        """What it should give with `scale` times the gates. `certain` says that its controls
        would lose no shot to postselection without noise."""
        readout, square = self.readout.unpack(), self.noise * max(self.signal, MIN_SIGNAL) ** 2
        quiet = [readout.take(np.array([True, False])), *[self.controls.unpack()] * certain]
        firing = least_firing(self.layout, quiet)
        return Healthy(Readout.from_counts([readout]), self.signal**scale, square, firing)

    @model_validator(mode="before")
    @classmethod
    def _name_the_shape_of_version_2(cls, site: Any) -> Any:
        if isinstance(site, dict) and isinstance(site.get("shape"), dict):
            return site | {"family": shape_name(site["shape"])}
        return site


def shape_name(shape: dict[str, Any]) -> str:
    """The name of the family that files of versions 1 and 2 describe by its parts."""
    return "-".join(str(shape.get(part)) for part in ("synthesis", "n_layers", "start", "basis"))


def survey_batch(setup: DeviceSetup, family: Family, row_shots: int) -> Batch:
    """What one survey asks of the device, for a family whose rows need `row_shots` in all."""
    site_noise, profile = listed_noise(setup, family), setup.profile
    others = READOUT_CIRCUITS + (family.controls.kickback is not None)
    least = max(LEAST_SURVEY_SHOTS, profile.min_shots)
    wanted = site_noise.moments[1] / SIGNAL_PRECISION**2 * (1 + others / 4)
    wanted = min(
        wanted, max(1.5 * setup.fee_in_shots, SURVEY_SHARE * row_shots / site_noise.n_sites)
    )
    controls = 2 * int(np.clip((wanted // least - others) // 2, 1, MAX_SURVEY_CONTROLS // 2))
    shots = int(np.clip(wanted // (controls + others), least, profile.max_shots))
    if setup.profile.own_device:  # Its shots are free, and each of its circuits is slow.
        controls, shots = 2, 16 * least
    example, n = setup.template(family).example, site_noise.n_sites
    gates, qubits = n * example.n_gates, n * len(example.qubits)
    pairs = n * example.n_two_qubit_gates
    return Batch(
        shots, controls + others, "survey", gates=gates, qubits=qubits, two_qubit_gates=pairs
    )


def least_signal(setup: DeviceSetup, family: Family) -> float:
    """The signal below which a site counts as broken. A user's own device is taken as it is."""
    if setup.profile.own_device:
        return 0.0
    return exp(-SIGNAL_SLACK) * own_noise(setup, family).signal ** ROUGH_LOSS


class Survey:
    """The search for working sites for one family, whose circuits need `shots` in all.

    It starts at full width. If most sites work, the others are replaced while that pays. If few do,
    it goes on to fewer sites that lie further apart.
    """

    def __init__(self, setup: DeviceSetup, family: Family, shots: int) -> None:
        self._setup, self._family, self._template = setup, family, setup.template(family)
        self._shots, self._surveys = shots, 0
        self._batch = survey_batch(setup, family, shots)
        # Each arrangement has sites that can run together.
        self._arrangements: list[list[SurveyedSite]] = [[]]
        self.next_sites: Sequence[Site] = first_sites(setup, family)

    def batch(self) -> Batch:
        """Sites that have passed run too, so that the new ones meet their crosstalk."""
        template, kickback = self._template, self._family.controls.kickback
        busy = [*self.next_sites, *(site.qubits for site in _in_use(self._arrangements[-1]))]
        controls = self._batch.size - READOUT_CIRCUITS - (kickback is not None)
        circuits, answers = known_circuits(template, busy, controls, self._surveys)
        if kickback:
            circuits.append(side_by_side(template, busy, [template.compile(kickback)] * len(busy)))
        return self._batch.filled(
            circuits,
            family=self._family.name,
            sites=[*map(partial(SiteContents.of, template), self.next_sites, answers)],
            arrangement=len(self._arrangements) - 1,
        )

    def absorb(self, tried: BatchContents, reply: Reply) -> None:
        """Judge the sites that were `tried` by their counts, and choose any to try next."""
        missing = tried.arrangement + 1 - len(self._arrangements)
        self._arrangements = [*self._arrangements, *[[]] * missing][: tried.arrangement + 1]
        sites = [*self._arrangements[-1], *map(self._judge, tried.sites, *reply)]
        limit = _noise_limit(sites)
        sites = [s.judged("noisy") if s.in_use and s.noise > limit else s for s in sites]
        self._arrangements[-1] = sites
        self._surveys += 1
        first = sum(not site.survey for site in sites)
        if self._surveys >= MAX_SURVEYS or self._setup.profile.own_device:
            self.next_sites = ()
        elif first and len(_in_use(sites)) >= CROWDED * first:
            self.next_sites = self._replacements(sites)
        else:
            self.next_sites = self._thinned()
            self._arrangements.append([])

    def verdicts(self) -> list[SurveyedSite]:
        """Every site that was tried. Those of the arrangement that is worth the most are used."""
        best = max(self._arrangements, key=lambda sites: sum(1 / s.noise for s in _in_use(sites)))
        return [
            site.judged("spare") if site.in_use and sites is not best else site
            for sites in self._arrangements
            for site in sites
        ]

    def _judge(
        self,
        site: SiteContents,
        readout: Counts,
        controls: Counts,
        kickback: Counts | None = None,
    ) -> SurveyedSite:
        layout = site.layout
        seen = Controlled(layout, Readout.from_counts([readout]), controls, site.answers)
        least = least_signal(self._setup, self._family)
        weak = seen.signal < max(least, 3 * seen.signal_stderr)
        # The router counts on finished ancillae being 0.
        if kickback and all(position != ADDED for position, _ in self._template.route.steps):
            kicked, stderr = seen.readout.all_ones(kickback, layout.postselected)
            weak |= kicked + 2 * stderr < least
        return SurveyedSite(
            family=self._family.name,
            survey=self._surveys,
            qubits=site.qubits,
            couplers=site.couplers,
            layout=layout,
            readout=StoredCounts.of(readout),
            controls=StoredCounts.of(controls),
            kickback=StoredCounts.of(kickback) if kickback else None,
            signal=seen.signal,
            noise=seen.second_moments[1],
            weight_noise=seen.second_moments[0],
            verdict="unreadable" if unreadable(readout) else "weak signal" if weak else "used",
        )

    def _replacements(self, sites: Sequence[SurveyedSite]) -> Sequence[Site]:
        setup, kept = self._setup, _in_use(sites)
        taken = {qubit for site in kept for qubit in site.qubits}
        taken = taken.union(*(unreadable(site.readout.unpack()) for site in sites))
        failed = [site.qubits for site in sites if not site.in_use]
        room = (most_sites(setup, self._family) - len(kept)) * bool(failed)
        new, gain = replacement_sites(self._template, room, taken, failed)
        saved = self._shots * (1 / len(kept) - 1 / (len(kept) + gain))
        return new if saved > PAYBACK * setup.price_in_shots([self._batch]) else ()

    def _thinned(self) -> Sequence[Site]:
        """The next sites to try, unless even all of them would be no more than those that work."""
        done, last = len(self._arrangements), self._arrangements[-1]
        working = max(len(_in_use(sites)) for sites in self._arrangements)
        most = most_sites(self._setup, self._family) if done < len(GAPS) else 1
        failed = [s.qubits for sites in self._arrangements for s in sites if not s.in_use]
        sites = spaced_sites(self._template, most, GAPS[min(done, len(GAPS)) - 1], failed)
        if done >= len(GAPS) and len(last) > 1:
            sites = (max(last, key=lambda site: site.signal).qubits,)
        return sites if len(sites) > working else ()


def _in_use(sites: Sequence[SurveyedSite]) -> list[SurveyedSite]:
    return [site for site in sites if site.in_use]


def _noise_limit(sites: Sequence[SurveyedSite]) -> float:
    """Sites count by the inverse of their noise, so together they have its harmonic mean."""
    noise = np.sort([site.noise for site in _in_use(sites)])
    together = np.arange(1, len(noise) + 1) / np.cumsum(1 / noise)
    return float(noise[noise <= MAX_NOISINESS * together].max(initial=0))


def unreadable(readout: Counts) -> list[int]:
    found = Readout.from_counts([readout])
    return np.array(found.qubits)[1 - found.errors.sum(axis=1) < MIN_CONTRAST].tolist()


def measured_noise(sites: Sequence[SurveyedSite]) -> SiteNoise:
    weight, value = np.exp(np.log([(s.weight_noise, s.noise) for s in sites]).mean(axis=0)).tolist()
    misreads = [Readout.from_counts([site.readout.unpack()]).errors.sum() / 2 for site in sites]
    signal = float(np.mean([site.signal for site in sites]))
    return SiteNoise(len(sites), signal, float(np.mean(misreads)), (weight, value))


def describe_survey(sites: Sequence[SurveyedSite]) -> str:
    """Say in a sentence what was kept, and why the others were not."""
    verdicts = Counter(site.verdict for site in sites)
    used = sum(site.in_use for site in sites)
    reasons = {"weak signal": "for a weak signal", "unreadable": "for poor readout"}
    reasons |= {"noisy": "for noise", "spare": "as spare"}
    dropped = [f"{n} {reasons[verdict]}" for verdict, n in verdicts.items() if verdict in reasons]
    why = f", and left out {', '.join(dropped)}" if dropped else ""
    return f"The survey kept {used} of the {len(sites)} sites that it tried{why}."
