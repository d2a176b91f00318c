"""A series: several predictions that are priced, capped and resumed as one paid run.

They are measured one after another, and each family of circuits is surveyed when its turn comes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from itertools import accumulate, count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.cost.ledger import RunLog, round_of
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.sampler import Sampler, SurveyError
from braket_evqkan.errors import InputError
from braket_evqkan.money import ZERO
from braket_evqkan.progress import progress
from braket_evqkan.runs.chain import Predictor
from braket_evqkan.runs.experiment import Experiment
from braket_evqkan.runs.plan import batches_of, first_batches, plan_of
from braket_evqkan.runs.predict import carry_out
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer
from braket_evqkan.runs.site_noise import listed_noise
from braket_evqkan.runs.survey import describe_survey
from braket_evqkan.warning import Notes


class Part(NamedTuple):
    """Predicting `rows` at so many `shots` each. Parts of one `kind` have circuits alike."""

    predictor: Predictor
    rows: Rows
    shots: int
    kind: str = ""

    def on(self, setup: DeviceSetup, seed: int | None = None) -> PredictionExperiment:
        options = replace(setup.options, shots=self.shots, seed=seed)
        return PredictionExperiment.of(self.predictor, self.rows, replace(setup, options=options))


@dataclass(frozen=True, eq=False)
class Series(Experiment):
    """It is known by the `work` that was asked for, whatever models that led to."""

    work: dict[str, JsonValue]
    parts: Sequence[Part] = ()

    @cached_property
    def experiments(self) -> list[PredictionExperiment]:
        return [part.on(self.setup) for part in self.parts]

    @cached_property
    def planned(self) -> list[list[Probe]]:
        """The rounds of all its parts, whose numbers are the stages of the run."""
        return [one for each in self.experiments for one in each.schedule.planned_rounds()]

    @cached_property
    def first_stages(self) -> list[int]:
        sizes = (max(map(len, each.schedule.rounds)) for each in self.experiments)
        return [*accumulate(sizes, initial=0)]

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self.setup, self.planned, (), len(self.planned) > len(self.parts))

    @property
    def families(self) -> list[Family]:
        return [*dict.fromkeys(family for each in self.experiments for family in each.families)]

    def check(self) -> None:
        for each in self.experiments:
            each.check()

    def _choices(self) -> dict[str, JsonValue]:
        copies = self.options.copies
        return self.work | {"copies": None if copies == "auto" else copies}

    def stored_results(self, folder: Path) -> list[RunResult | None]:
        """The results of the parts that the run in `folder` has completed."""
        return [_complete(record_path(folder, k), part) for k, part in enumerate(self.parts)]

    def bills(self, run: RunLog) -> list[Decimal]:
        """What each part has cost. A survey counts for the first part that needed it."""
        names = [{family.name for family in each.families} for each in self.experiments]
        owners, bills = [], [ZERO] * len(self.parts)
        for stored in takewhile(bool, map(run.round, count())):
            assert stored
            stage, family = stored.contents.stage, stored.contents.batches[0].family
            first = next((k for k, own in enumerate(names) if family in own), 0)
            owners.append(
                first if stage is None else np.searchsorted(self.first_stages, stage, "right") - 1
            )
        for place, task in run.tasks.items():
            bills[owners[min(round_of(place), len(owners) - 1)]] += task.cost
        return bills


def record_path(folder: Path, part: int) -> Path:
    return folder / f"record-{part}.json"


def _complete(path: Path, part: Part) -> RunResult | None:
    try:
        result = RunRecord.read(path).analyse(part.predictor)
    except (FileNotFoundError, InputError):  # Its counts are in the ledger too.
        return None
    return None if result.device_failed else result


def run_series(series: Series, sampler: Sampler) -> list[RunResult | str]:
    """Buy what the open run lacks, and return each part's result, or why it has none.

    A part that fails as a whole ends those of its kind, and one of the first kind ends all: the
    others are there to be held against it. The run is then left for a resume to complete.
    """
    assert sampler.folder
    measurer = _SeriesMeasurer(sampler, series)
    found: list[RunResult | str] = []
    stored, parts = series.stored_results(sampler.folder), series.parts
    first, ended = parts[0].kind, list[str]()
    with progress("Measuring", len(parts)) as advance:
        for k, part in enumerate(parts):
            result: RunResult | str | None = stored[k]
            if not result and (cause := next((c for c in (part.kind, first) if c in ended), None)):
                result = f"It was not run, since the chip had failed the circuits of {cause}."
            elif not result:
                later = range(k + 1, len(stored))
                measurer.begin(k, [n for n in later if not (stored[n] or parts[n].kind in ended)])
                result = _measured(
                    series.experiments[k], measurer, sampler, record_path(sampler.folder, k)
                )
                ended += [part.kind] * isinstance(result, str)
            found.append(result)
            advance(1)
    return found


def _measured(
    experiment: PredictionExperiment, measurer: SiteMeasurer, sampler: Sampler, record: Path
) -> RunResult | str:
    try:
        result = carry_out(experiment, measurer, sampler, Notes(silent=True), [record])
    except SurveyError:
        sampler.leave_unfinished()
        return "The survey found no site that works."
    return "The chip failed its controls." if result.failed.all() else result


class _SeriesMeasurer(SiteMeasurer):
    def __init__(self, sampler: Sampler, series: Series) -> None:
        super().__init__(
            sampler, replace(series.setup, profile=sampler.profile), series.plan.segment_shots
        )
        self._series, self._later = series, list[list[Probe]]()
        self.sites.expect(series.planned)
        self.catch_up()

    def begin(self, part: int, waiting: Sequence[int]) -> None:
        """Turn to that part. Those that are `waiting` are still to be bought after it."""
        series, stages = self._series, self._series.first_stages
        self.stage, self.sites.warnings = stages[part], []
        self.sites.deferred = {*series.families} - {*series.experiments[part].families}
        self._later = [one for k in waiting for one in series.planned[stages[k] : stages[k + 1]]]

    def afford(self, planned: Sequence[Sequence[Probe]]) -> None:
        if today := [site for site in self.sites.surveyed if not site.outdated]:
            self._sampler.afford(self._forecast([*planned, *self._later]), describe_survey(today))

    def _forecast(self, planned: Sequence[Sequence[Probe]]) -> Iterator[Batch]:
        """Families that are still to be surveyed are taken to fare as the others have today."""
        sites, setup, limit = self.sites, self.sites.setup, self._segment_shots
        known, unknown = (
            [[p for p in one if bool(sites.working(p.family)) == surveyed] for one in planned]
            for surveyed in (True, False)
        )
        found, listed = (
            [batch for _, batch in batches_of(setup, known, noise, limit)]
            for noise in (sites.noise, partial(listed_noise, setup))
        )
        worse = max(setup.price_in_shots(found) / max(setup.price_in_shots(listed), 1), 1)
        yield from found
        yield from first_batches(setup, unknown)
        yield from (
            batch.enlarged(worse) for _, batch in batches_of(setup, unknown, sites.noise, limit)
        )
