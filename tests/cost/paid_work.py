"""Small paid work whose right answer is plain: circuit k always reads the bits of k."""

import numpy as np

from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.cost.paid_run import open_paid_run
from braket_evqkan.devices.batch import Batch
from braket_evqkan.options import Payment

QUBITS = 8


def batch_of(circuits, shots):
    return Batch(shots, sum(map(len, circuits))).filled(circuits)


def numbered(profile, count, first, idle_gates):
    """Where a device allows it, qubits are measured in another order than they are reported."""
    measured = tuple(range(QUBITS))[:: 1 if profile.provider == "ionq" else -1]
    numbers = np.arange(first, first + count)
    gates = [Gate("ry", (q,), (np.pi * (numbers >> k & 1),)) for k, q in enumerate(measured[::-1])]
    gates += [Gate("rz", (0,), (-1.2345678901234567e-05,))] * idle_gates
    return CircuitBatch(tuple(gates), measured, count)


def opened(device, shots=1000, **terms):
    """Open a run that is estimated as one task of `shots`, for a test that samples by itself."""

    def make_plan(profile):
        return Plan(profile, (Batch(shots, 1),))

    return open_paid_run(device, Payment(**{"max_cost": 10_000} | terms), "a", make_plan)


def run_work(device, count=3, shots=100, *, rounds=1, first=0, idle_gates=0, identity="a", **terms):
    """Run `rounds` rounds of `count` circuits, check every count, and return the `PaidRun`."""

    def make_plan(profile):
        sizes = {"gates": QUBITS + idle_gates, "qubits": QUBITS, "repeats": rounds}
        return Plan(profile, (Batch(max(shots, profile.min_shots), count, **sizes),))

    payment = Payment(**{"max_cost": 10_000} | terms)
    with open_paid_run(device, payment, identity, make_plan) as paid:
        asked = max(shots, paid.profile.min_shots)
        for start in range(first, first + rounds * count, count):
            batch = numbered(paid.profile, count, start, idle_gates)
            [[[counts]]] = paid.sample([batch_of([batch], asked)]).replies
            assert counts.to_dicts() == [{f"{k:08b}": asked} for k in range(start, start + count)]
    return paid
