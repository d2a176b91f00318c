"""Amazon Braket's list prices, and the user's own figures in their place."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.catalog import LISTINGS
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError, option
from braket_evqkan.money import ZERO
from braket_evqkan.options import RATES, Payment

PRICES_DATE = "2026-10"
QPU_TASK_FEE = Decimal("0.30")
SIMULATOR_MINIMUM_SECONDS = Decimal(3)
# An assumption, not a measurement: AWS publishes no formula for a simulator's time.
SIMULATOR_SECONDS_PER_AMPLITUDE = Decimal("1e-9")

_INSTANCES_PER_HOUR = {"ml.m5.large": "0.115", "ml.m5.xlarge": "0.23"}

log = logging.getLogger(__name__)


def _names(arn: str) -> tuple[str, ...]:
    """The vendor's and the device's, which are the same in every region and account."""
    return tuple(arn.lower().split("/")[-2:])


_LISTINGS = {_names(arn): listing for arn, listing in LISTINGS.items()}


@dataclass(frozen=True)
class Price:
    """A QPU bills by task and shot, a managed simulator by the minute."""

    per_task: Decimal = ZERO
    per_shot: Decimal = ZERO
    per_minute: Decimal = ZERO

    def of_task(self, shots: int, seconds: Decimal = ZERO) -> Decimal:
        """Price one task of `shots` in all, which keeps a simulator busy for `seconds`.

        >>> Price(per_task=Decimal("0.30"), per_shot=Decimal("0.08")).of_task(1000)
        Decimal('80.30')
        """
        return self.per_task + shots * self.per_shot + self.of_time(seconds)

    def of_batches(self, batches: Iterable[Batch], profile: Profile) -> Decimal:
        """What that device bills for `batches`."""
        return sum(self.fees(*usage(batches, profile)), ZERO)

    def fees(self, tasks: int, shots: int, seconds: Decimal) -> tuple[Decimal, Decimal, Decimal]:
        """Those for the tasks, for the shots and for a simulator's time."""
        return tasks * self.per_task, shots * self.per_shot, seconds * self.per_minute / 60

    def of_time(self, seconds: Decimal) -> Decimal:
        return max(seconds, SIMULATOR_MINIMUM_SECONDS) * self.per_minute / 60


def usage(batches: Iterable[Batch], profile: Profile) -> tuple[int, int, Decimal]:
    """The tasks, shots and simulator's seconds that `batches` take. Every price comes from this."""
    tasks, shots, seconds = 0, 0, ZERO
    for batch in batches:
        for count, circuits in batch.tasks(profile):
            tasks, shots = tasks + count, shots + count * circuits * batch.circuit_shots
            if profile.kind == "simulator":
                each = circuits * circuit_seconds(batch, profile)
                seconds += count * max(each, SIMULATOR_MINIMUM_SECONDS)
    return tasks, shots, seconds


def circuit_seconds(batch: Batch, profile: Profile) -> Decimal:
    """The time that a managed simulator is expected to take over one circuit of `batch`."""
    if profile.kind != "simulator":
        return ZERO
    amplitudes = (4 if str(profile.arn).endswith("/dm1") else 2) ** batch.qubits
    return batch.gates * amplitudes * SIMULATOR_SECONDS_PER_AMPLITUDE


def require_listed(prices: Mapping[str, Decimal]) -> None:
    """Refuse a price for a maker or a device that is not known, which would never be used."""
    known = {name for names in _LISTINGS for name in names}
    for key in prices:
        if (device := key.rpartition(".")[0]) and device not in known:
            raise InputError(
                f"{key!r} is not a price. Before its dot, put one of {', '.join(sorted(known))}."
            )


def device_price(profile: Profile, payment: Payment, advertised: Decimal = ZERO) -> Price:
    """The user's price if there is one, else the higher of the listed and the `advertised` rate.

    AWS does not bill by what a device advertises, so that figure alone prices nothing. Tasks
    cost nothing on a free device, and nothing more inside a reservation.
    """
    if not profile.paid or payment.reservation_arn:
        return Price()
    arn, prices = str(profile.arn), payment.prices
    is_qpu = "/qpu/" in arn
    rate = "per_shot" if is_qpu else "per_minute"
    own = {
        name: prices[prefix + name]
        for prefix in ("", *(f"{part}." for part in _names(arn)))
        for name in RATES
        if prefix + name in prices
    }
    if rate in own:
        amount = own[rate]
    elif listed := _LISTINGS.get(_names(arn)):
        amount = max(Decimal(listed.rate), advertised)
    else:
        raise _unknown_price(arn, rate)
    if is_qpu:
        return Price(per_task=own.get("per_task", QPU_TASK_FEE), per_shot=amount)
    return Price(per_minute=amount)


def live_price(offline: Profile, payment: Payment, advertised: Decimal) -> Price:
    """The price to count today, with a warning if the device advertises another."""
    price = device_price(offline, payment, advertised)
    rate = price.per_shot or price.per_minute
    if price != device_price(offline, payment):
        log.warning(
            "%s now advertises $%s, above the list price; counting that.", offline.arn, rate
        )
    elif rate < advertised and not payment.reservation_arn:
        log.warning(
            "%s advertises $%s, above your price of $%s. The cap holds only if yours is right.",
            *(offline.arn, advertised, rate),
        )
    return price


def reserved_hour(arn: str) -> Decimal | None:
    """What an hour's reservation of the device costs, if that is known."""
    listed = _LISTINGS.get(_names(arn))
    return Decimal(listed.reserved_hour) if listed and listed.reserved_hour else None


def instance_cost(instance: str, minutes: int, prices: Mapping[str, Decimal]) -> Decimal:
    """Price a Hybrid Job's instance, which is billed by the minute.

    >>> instance_cost("ml.m5.large", 120, {})
    Decimal('0.230')
    """
    per_hour = prices.get("instance_per_hour", _INSTANCES_PER_HOUR.get(instance))
    if per_hour is None:
        raise _unknown_price(f"the instance {instance}", "instance_per_hour")
    return Decimal(per_hour) * minutes / 60


def _unknown_price(what: str, rate: str) -> InputError:
    return InputError(
        f"No price is known for {what}, so no cap could hold. Look it up at "
        f"https://aws.amazon.com/braket/pricing/ and pass {option('prices', {rate: 'USD'})}."
    )
