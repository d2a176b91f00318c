"""An experiment: work with every default resolved, which is what is planned, run and hashed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from hashlib import sha256
from typing import Self

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Sampler
from braket_evqkan.devices.simulator import SimulatedSampler, require_simulable
from braket_evqkan.options import Payment, RunOptions
from braket_evqkan.runs.measurer import ExactMeasurer, Measurer
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer

MAX_ROWS = 10**9
# A paid row that expects fewer survivors has over a 5% chance of giving nothing at all.
MIN_EXPECTED_KEPT = 3


@dataclass(frozen=True, eq=False)
class Experiment(ABC):
    """Some work on one device. All that it decides follows from its fields, when first asked."""

    setup: DeviceSetup

    @property
    def profile(self) -> Profile:
        return self.setup.profile

    @property
    def options(self) -> RunOptions:
        return self.setup.options

    def on(self, profile: Profile) -> Self:
        """The same work, planned for the device as `profile` describes it."""
        setup = replace(self.setup, profile=profile)
        return self if setup == self.setup else replace(self, setup=setup)

    @property
    @abstractmethod
    def plan(self) -> Plan:
        """The batches of every round, which is all that a price needs."""

    @property
    @abstractmethod
    def families(self) -> list[Family]:
        """The families of its circuits."""

    @abstractmethod
    def check(self) -> None:
        """Refuse, before the first circuit, what would fail or give nothing."""

    @abstractmethod
    def _choices(self) -> dict[str, JsonValue]:
        """What was decided for this kind of work, with None for a choice that changes nothing."""

    @contextmanager
    def open(self, payment: Payment) -> Iterator[tuple[Self, Sampler]]:
        """Check the work and connect to its device. Yields the work for the device as it is today.

        A paid run is finished when this block ends without an error, so store its results inside.
        """
        if not self.profile.paid:
            self.check()
            yield self, SimulatedSampler(self.profile, self.options.seed)
            return

        from braket_evqkan.cost.paid_run import open_paid_run  # It loads Braket and boto3.

        on = cache(self.on)

        @cache
        def plan_on(profile: Profile) -> Plan:
            if payment.max_cost is not None:  # Otherwise the refusal that shows the price is next.
                on(profile).check()
            return on(profile).plan

        name = self.profile.name
        with open_paid_run(name, payment, self.identity, plan_on, self.description) as paid:
            yield on(paid.profile), paid

    def measurer(self, sampler: Sampler) -> Measurer:
        if self.profile.kind == "exact":
            return ExactMeasurer(sampler.generator if self.options.uses_shots else None)
        setup = replace(self.setup, profile=sampler.profile)
        return SiteMeasurer(sampler, setup, self.plan.segment_shots)

    @cached_property
    def description(self) -> dict[str, JsonValue]:
        """All that decides which circuits are asked for, given the same counts.

        An option is left out wherever it changes nothing, so that neither the wording of a command
        nor an option that a later release adds makes the same work look new.
        """
        options, noisy = self.options, self.profile.noisy
        choices: dict[str, JsonValue] = {
            "device": self.profile.arn or self.profile.name,
            "seed": options.seed or None,
            "plain_gates": (noisy and not options.native) or None,
            "raw_readout": (noisy and not options.readout_correction) or None,
            "noise_scales": [*self.setup.scales] if self.setup.scales != (1,) else None,
            "copies": options.copies if self._limits_copies else None,
            **self._choices(),
        }
        return {name: choice for name, choice in choices.items() if choice is not None}

    @property
    def _limits_copies(self) -> bool:
        """Whether `copies` is less than could fit on the chip."""
        setup, room = self.setup, self.profile.n_qubits
        if not setup.surveys or self.profile.own_device:
            return False
        return setup.most_sites < max((room // each.width for each in self.families), default=0)

    @property
    def identity(self) -> str:
        """The SHA-256 of `description`, by which a ledger or a checkpoint knows this work."""
        return identity_of(self.description)


def identity_of(description: dict[str, JsonValue]) -> str:
    return sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def syntheses(families: Sequence[Family]) -> JsonValue:
    """How each family's circuits are built, which is the first word of its name."""
    return [family.name.partition("-")[0] for family in families]


def require_runnable(families: Sequence[Family], setup: DeviceSetup) -> None:
    """Refuse circuits that are too wide to simulate on this computer."""
    if setup.profile.kind in ("local", "emulator"):
        for family in reversed(families):  # The widest first.
            require_simulable(setup.template(family), setup.profile)


def digest(*arrays: Array, after: JsonValue = None) -> str:
    """The SHA-256 of these numbers, `after` some JSON if given, the same on every machine."""
    found = sha256(b"" if after is None else json.dumps(after, sort_keys=True).encode())
    for array in arrays:
        found.update(np.ascontiguousarray(array, dtype="<f8").data)
    return found.hexdigest()
