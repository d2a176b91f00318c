"""A device's limits as debiasing and a reservation change them."""

import json
from dataclasses import replace

from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.errors import InputError

RESERVED_DEBIAS_SHOTS = 500


def resolve_profile(device: str, payment: Payment) -> Profile:
    """The profile of any device under these terms, without going online."""
    return apply_terms(find_profile(device), payment)


def apply_terms(profile: Profile, payment: Payment) -> Profile:
    if payment.reservation_arn and profile.paid:
        profile = _reserved(profile, payment.reservation_arn)
    if not payment.debias:
        return profile
    if not profile.paid or profile.provider != "ionq":
        raise InputError(
            f"Only IonQ's QPUs offer debiasing, and {profile.name} is not one. Leave it out."
        )
    fewest = RESERVED_DEBIAS_SHOTS if payment.reservation_arn else profile.debias_min_shots
    # Braket would drop the debiasing of a program set without a word.
    return replace(profile, min_shots=max(profile.min_shots, fewest or 0), program_sets=None)


def _reserved(profile: Profile, reservation_arn: str) -> Profile:
    # Its tasks count as free, which must not happen on a device that it cannot cover.
    if reservation_arn.split(":")[3] != profile.region:
        raise InputError(
            f"The reservation {reservation_arn} is not for {profile.name}: a reservation is for "
            "one QPU and carries that QPU's region. Check both, or leave it out."
        )
    service = json.loads(profile.document)["service"] if profile.document else {}
    low, high = service.get("reservationShotsRange") or (profile.min_shots, profile.max_shots)
    max_gates = profile.max_gates_reserved or profile.max_gates
    return replace(profile, min_shots=max(low, 1), max_shots=high, max_gates=max_gates)
