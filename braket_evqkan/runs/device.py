"""The one way to open a device, free or paid, for any plan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from braket_evqkan.cost.batching import Workload
from braket_evqkan.cost.estimate import qpu_fees
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Sampler
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.measure import CircuitMeasurer, ExactMeasurer, Measurer
from braket_evqkan.runs.plan import Plan
from braket_evqkan.runs.schedule import PlannedRound
from braket_evqkan.runs.side_by_side import SiteMeasurer, site_rounds
from braket_evqkan.runs.survey import SurveyedSite, describe_survey, survey_round

if TYPE_CHECKING:
    from braket_evqkan.cost.paid_run import PaidRun

_Plan = TypeVar("_Plan", bound=Plan)


@dataclass(frozen=True, eq=False)
class OpenDevice(Generic[_Plan]):
    """A device that is ready to carry out `plan`, which has been made for it as it is today.

    `generator` draws a free device's shots, and `paid` is a paid one's run in the ledger.
    """

    plan: _Plan
    sampler: Sampler
    generator: np.random.Generator
    paid: "PaidRun | None" = None

    def measurer(self, calibrations: Sequence[Counts] = ()) -> Measurer:
        """Measure networks here. `calibrations` are counts that a checkpoint has kept."""
        plan = self.plan
        if plan.profile.kind == "exact":
            return ExactMeasurer(plan.profile, self.generator if plan.options.uses_shots else None)
        return CircuitMeasurer(self.sampler, plan.setup, plan.calibration(), calibrations)

    def site_measurer(self, sites: Sequence[SurveyedSite] = ()) -> SiteMeasurer:
        """Measure where `setup.uses_sites`. `sites` are those that a checkpoint has kept."""
        setup = self.plan.on(self.paid.profile).setup if self.paid else self.plan.setup
        return SiteMeasurer(self.sampler, setup, sites)

    def within_estimate(self, measurer: SiteMeasurer, planned: Sequence[PlannedRound]) -> bool:
        """Whether the surveys so far and the `planned` rounds come to no more than `total`."""
        if not self.paid:
            return True
        surveyed = {(site.shape, site.survey) for site in measurer.sites}
        surveys = survey_round(measurer.setup, [measurer.outlook(shape) for shape, _ in surveyed])
        spent = qpu_fees([surveys], self.paid.price, self.paid.packing)
        return spent + _fees(self.paid, measurer, planned) <= self.paid.estimate.total

    def afford(self, measurer: SiteMeasurer, planned: Sequence[PlannedRound]) -> None:
        """Stop a paid run unless all that is still `planned` fits its cap on the sites found."""
        if self.paid:
            self.paid.afford(_fees(self.paid, measurer, planned), describe_survey(measurer.sites))


def _fees(paid: "PaidRun", measurer: SiteMeasurer, planned: Sequence[PlannedRound]) -> Decimal:
    rounds = site_rounds(measurer.setup, planned, measurer.outlook)
    return qpu_fees(rounds, paid.price, paid.packing)


@contextmanager
def open_device(plan: _Plan, payment: Payment) -> Iterator[OpenDevice[_Plan]]:
    """Check `plan` and connect to its device; a paid one under the cap and through the ledger.

    A paid run is finished when this block ends without an error, so store its results inside.
    """
    generator = np.random.default_rng(plan.options.seed)
    if not plan.profile.paid:
        plan.check()
        yield OpenDevice(plan, SimulatedSampler(plan.profile, generator), generator)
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

    name, former = plan.profile.name, plan.identity_in_format_1(payment.debias)
    with open_paid_run(name, payment, plan.identity, workload_on, plan.description, former) as paid:
        yield OpenDevice(planned_on(paid.profile), paid, generator, paid)
