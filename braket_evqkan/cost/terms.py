"""How the terms on which a user pays change what a device accepts, and when it is open."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from braket_evqkan.cost.prices import require_listed
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.vendors import VENDORS
from braket_evqkan.devices.windows import Windows
from braket_evqkan.errors import InputError, option
from braket_evqkan.options import Payment


def require_plain_folder(s3_folder: str | None) -> None:
    if s3_folder and "./" in f"{s3_folder}/":
        raise InputError(
            f"Braket takes no folder that has ./ or ../ in it, as {s3_folder}/ does. "
            f"Give {option('s3_folder')} a plain path."
        )


def resolve_profile(device: str, payment: Payment) -> Profile:
    """The profile of any device under these terms, without going online."""
    require_listed(payment.prices)
    return apply_terms(find_profile(device), payment)


def apply_terms(profile: Profile, payment: Payment) -> Profile:
    if payment.reservation_arn and profile.paid:
        profile = _reserved(profile, payment.reservation_arn)
    if not payment.debias:
        return profile
    if not (profile.paid and profile.vendor.debias_shots):
        makers = " and ".join(f"{one.title}'s" for one in VENDORS.values() if one.debias_shots)
        raise InputError(
            f"Only {makers} QPUs offer debiasing, and {profile.name} is not one. Leave it out."
        )
    on_demand, reserved = profile.vendor.debias_shots
    fewest = reserved if payment.reservation_arn else profile.debias_min_shots or on_demand
    # Braket would drop the debiasing of a program set without a word.
    return replace(profile, min_shots=max(profile.min_shots, fewest), program_sets=None)


def _reserved(profile: Profile, reservation_arn: str) -> Profile:
    # Its tasks count as free, which must not happen on a device that it cannot cover.
    if reservation_arn.split(":")[3] != profile.region:
        raise InputError(
            f"The reservation {reservation_arn} is not for {profile.name}: a reservation is for "
            "one QPU and carries that QPU's region. Check both, or leave it out."
        )
    service = json.loads(profile.document)["service"] if profile.document else {}
    low, high = service.get("reservationShotsRange") or (profile.min_shots, profile.max_shots)
    max_gates = profile.vendor.max_gates_reserved or profile.max_gates
    return replace(profile, min_shots=max(low, 1), max_shots=high, max_gates=max_gates)


def live_profile(offline: Profile, document: Mapping[str, Any], payment: Payment) -> Profile:
    """The device as its own capability `document` describes it, under these terms."""
    profile = Profile.from_capabilities(document, arn=offline.arn, name=offline.name)
    return apply_terms(profile, payment)


def open_hours(profile: Profile, payment: Payment) -> Windows:
    """When tasks can run. A reservation has hours of its own."""
    waits = profile.paid and not payment.reservation_arn
    return Windows.of(json.loads(profile.document) if waits and profile.document else {})
