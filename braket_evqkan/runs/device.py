"""The one way to open a device, free or paid, for any plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from braket_evqkan.cost.batching import Workload
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.options import Payment
from braket_evqkan.runs.measurer import ExactMeasurer, Measurer
from braket_evqkan.runs.plan import Plan
from braket_evqkan.runs.side_by_side import SiteMeasurer

if TYPE_CHECKING:
    from braket_evqkan.cost.paid_run import PaidRun

_Plan = TypeVar("_Plan", bound=Plan)


@dataclass(frozen=True, eq=False)
class OpenDevice(Generic[_Plan]):
    """A device that is ready to carry out `plan`, which has been made for it as it is today.

    `generator` draws a free device's shots, and `paid` is a paid one's run in the ledger.
    """

    plan: _Plan
    generator: np.random.Generator
    paid: "PaidRun | None" = None

    def measurer(self) -> Measurer:
        plan = self.plan
        if plan.profile.kind == "exact":
            return ExactMeasurer(self.generator if plan.options.uses_shots else None)
        setup = replace(plan.setup, profile=self.paid.profile) if self.paid else plan.setup
        sampler = self.paid or SimulatedSampler(plan.profile, self.generator)
        return SiteMeasurer(sampler, setup, plan.workload.leg_shots)


@contextmanager
def open_device(plan: _Plan, payment: Payment) -> Iterator[OpenDevice[_Plan]]:
    """Check `plan` and connect to its device; a paid one under the cap and through the ledger.

    A paid run is finished when this block ends without an error, so store its results inside.
    """
    generator = np.random.default_rng(plan.options.seed)
    if not plan.profile.paid:
        plan.check()
        yield OpenDevice(plan, generator)
        return

    from braket_evqkan.cost.paid_run import open_paid_run  # It loads Braket and boto3.

    @cache
    def planned_on(profile: Profile) -> _Plan:
        found = plan if profile == plan.profile else plan.on(profile)
        if payment.max_cost is not None:  # Otherwise the refusal that shows the price is next.
            found.check()
        return found

    def workload_on(profile: Profile) -> Workload:
        return planned_on(profile).workload

    name = plan.profile.name
    with open_paid_run(name, payment, plan.identity, workload_on, plan.description) as paid:
        yield OpenDevice(planned_on(paid.profile), generator, paid)
