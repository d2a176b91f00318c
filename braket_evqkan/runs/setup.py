"""A device together with the options that shape its circuits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.prices import QPU_TASK_FEE, usage
from braket_evqkan.cost.terms import resolve_profile
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.compiler import Template, compile_shape, is_native
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.routing import estimated_fidelity
from braket_evqkan.options import Payment, RunOptions, pick

# With fewer shots than this in a slot, its scatter says little about its error.
MIN_SLOT_SHOTS = 25


@dataclass(frozen=True)
class DeviceSetup:
    profile: Profile
    options: RunOptions

    @classmethod
    def resolve(cls, options: RunOptions, payment: Payment) -> Self:
        """Look the device up without going online, with the limits that `payment` gives it."""
        if payment.debias:  # The provider's compiler does that, and native gates bypass it.
            options = replace(options, native=False)
        profile = resolve_profile(options.device, payment)
        if not isinstance(options.device, str):  # The profile holds it; options must be JSON.
            options = replace(options, device=profile.name)
        return cls(profile, options)

    @property
    def scales(self) -> tuple[int, ...]:
        """The noise scales at which every circuit runs. Without noise there is nothing to scale."""
        scales = self.options.extrapolation
        return scales if self.profile.noisy and isinstance(scales, tuple) and scales else (1,)

    @property
    def corrects(self) -> bool:
        return self.profile.noisy and self.options.readout_correction

    @property
    def surveys(self) -> bool:
        """Whether circuits meet noise on qubits that we know. Any other device is one site."""
        profile = self.profile
        return bool(
            profile.own_device or (profile.noisy and is_native(profile, self.options.native))
        )

    @property
    def most_sites(self) -> int:
        """How many circuits may run at once, if they fit."""
        if self.profile.own_device or not self.surveys:
            return 1
        return self.profile.n_qubits if self.options.copies == "auto" else self.options.copies

    @property
    def least_shots(self) -> int:
        """The fewest shots that a circuit gets."""
        shared = self.surveys or self.profile.program_sets is not None
        return max(self.profile.min_shots, MIN_SLOT_SHOTS * shared)

    @property
    def fee_in_shots(self) -> int:
        """The shots that cost as much as a task. At list prices, never the user's or the day's:
        those must not change what is sent."""
        return int(QPU_TASK_FEE / self.profile.vendor.shot_price)

    def price_in_shots(self, batches: Iterable[Batch]) -> int:
        tasks, shots, _ = usage(batches, self.profile)
        return tasks * self.fee_in_shots + shots

    def template(self, family: Family, scale: int = 1) -> Template:
        return compile_shape(family, self.profile, native=self.options.native, fold=scale)

    def fidelity(self, family: Family) -> float:
        """The chance that a shot suffers no error, as far as the device's calibration tells."""
        chip = self.profile.chip
        if not (chip and (batch := self.template(family).example).verbatim):
            return 1.0
        return estimated_fidelity(batch.gates, batch.measured_qubits, chip)

    def survival(self, family: Family, acceptance: Array) -> Array:
        """The share of shots that survive at worst: if any error makes a shot read at random."""
        fidelity, by_chance = self.fidelity(family), 0.5 ** len(family.layout.postselected)
        return fidelity * acceptance + (1 - fidelity) * by_chance


NO_DEVICE = DeviceSetup(find_profile("exact"), RunOptions())


def resolve(keywords: Mapping[str, Any], **others: object) -> tuple[DeviceSetup, Payment]:
    """Check a public function's options, and look its device up."""
    options, payment = pick(RunOptions, keywords, **others), pick(Payment, keywords)
    return DeviceSetup.resolve(options, payment), payment
