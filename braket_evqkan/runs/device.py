"""The one way to open a device, free or paid, for any plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from braket_evqkan.cost.batching import Plan
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.options import Payment
from braket_evqkan.runs.experiment import Experiment
from braket_evqkan.runs.measurer import ExactMeasurer, Measurer
from braket_evqkan.runs.side_by_side import SiteMeasurer

if TYPE_CHECKING:
    from braket_evqkan.cost.paid_run import PaidRun

_Experiment = TypeVar("_Experiment", bound=Experiment)


@dataclass(frozen=True, eq=False)
class OpenDevice(Generic[_Experiment]):
    """A device that is ready to carry out `experiment`, which has been made for it as it is today.

    `generator` draws a free device's shots, and `paid` is a paid one's run in the ledger.
    """

    experiment: _Experiment
    generator: np.random.Generator
    paid: "PaidRun | None" = None

    def measurer(self) -> Measurer:
        experiment = self.experiment
        if experiment.profile.kind == "exact":
            return ExactMeasurer(self.generator if experiment.options.uses_shots else None)
        setup = (
            replace(experiment.setup, profile=self.paid.profile) if self.paid else experiment.setup
        )
        sampler = self.paid or SimulatedSampler(experiment.profile, self.generator)
        return SiteMeasurer(sampler, setup, experiment.plan.leg_shots)


@contextmanager
def open_device(experiment: _Experiment, payment: Payment) -> Iterator[OpenDevice[_Experiment]]:
    """Check `experiment` and connect to its device; a paid one under the cap.

    A paid run is finished when this block ends without an error, so store its results inside.
    """
    generator = np.random.default_rng(experiment.options.seed)
    if not experiment.profile.paid:
        experiment.check()
        yield OpenDevice(experiment, generator)
        return

    from braket_evqkan.cost.paid_run import open_paid_run  # It loads Braket and boto3.

    @cache
    def planned_on(profile: Profile) -> _Experiment:
        found = experiment if profile == experiment.profile else experiment.on(profile)
        if payment.max_cost is not None:  # Otherwise the refusal that shows the price is next.
            found.check()
        return found

    def plan_on(profile: Profile) -> Plan:
        return planned_on(profile).plan

    name = experiment.profile.name
    with open_paid_run(name, payment, experiment.identity, plan_on, experiment.description) as paid:
        yield OpenDevice(planned_on(paid.profile), generator, paid)
