"""Compile circuits for a device. A family is routed and placed once, then bound to many rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.clifford import pauli_frames
from braket_evqkan.circuits.family import Family, Layout
from braket_evqkan.circuits.gates import Gate, rotation
from braket_evqkan.circuits.rewrite import expand
from braket_evqkan.devices import native as writers
from braket_evqkan.devices.check import check_width
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.routing import Route, best_nodes, route
from braket_evqkan.errors import InputError, require_count

MAX_FOLD = 99
# The Pauli frames of a family. So many average the sign of an error to a sixteenth.
FRAMES = 256


@dataclass(frozen=True)
class Target:
    """How circuits are written for a device: by `writer` in a verbatim box, or else plainly."""

    profile: Profile
    writer: type[writers.NativeWriter] | None
    fold: int = 1

    def route(self, batch: CircuitBatch, postselected: Collection[int] = ()) -> Route:
        # Measured qubits come first, so that IonQ measures 0, 1, 2, … in that order.
        qubits = list(dict.fromkeys([*batch.measured_qubits, *batch.qubits]))
        chip = self.profile.chip
        if not self.writer or not chip:
            return Route.direct(batch.gates, {qubit: k for k, qubit in enumerate(qubits)})
        found = route(batch.gates, qubits, postselected, chip)
        if chip.fully_connected:
            return found
        measured = [found.places[qubit] for qubit in batch.measured_qubits]
        routed = found.apply(batch.gates)
        # The native gates say how much each node is used. Folded circuits must share their nodes.
        nodes = best_nodes(
            self.writer(1).write(routed, [*measured, *found.places.values()]), measured, chip
        )
        return found.moved(nodes)

    def write(self, gates: Sequence[Gate], measured: Sequence[int], size: int) -> CircuitBatch:
        if self.writer:
            gates = self.writer(self.fold).write(gates, measured)
        elif self.fold > 1:
            gates = writers.fold_plain(gates, self.fold)
        elif self.profile.plain_gates:
            gates = writers.write_plain(gates, measured, self.profile.plain_gates)
        return CircuitBatch(tuple(gates), tuple(measured), size, verbatim=bool(self.writer))


@dataclass(frozen=True, eq=False)
class Template:
    """A family's circuit on one device, waiting for its angles."""

    family: Family
    layout: Layout
    target: Target
    route: Route

    def bind(self, *angles: Array) -> CircuitBatch:
        """The circuits of rows with these angles, as `Family.circuits` takes them."""
        return self.compile(self.family.circuits(*angles))

    def compile(self, plain: CircuitBatch) -> CircuitBatch:
        """Any of the family's circuits, in the device's gates and on its qubits."""
        gates = self.route.apply(plain.gates)
        return self.target.write(gates, self.measured_qubits, len(plain))

    def in_frames(self, plain: CircuitBatch) -> CircuitBatch:
        """As `compile`, with each circuit in the next of the family's Pauli frames."""
        signs, shifts = (each[np.arange(len(plain)) % FRAMES] for each in self._frames)
        return self.compile(plain.with_angles(signs * plain.angles + shifts))

    @cached_property
    def _frames(self) -> tuple[Array, Array]:
        return pauli_frames(self.family.example, FRAMES)

    @cached_property
    def controls(self) -> CircuitBatch:
        """The family's controls, repeated until they have been in every frame."""
        circuits = self.family.controls.circuits
        return self.in_frames(circuits[np.arange(max(FRAMES, len(circuits))) % len(circuits)])

    @cached_property
    def example(self) -> CircuitBatch:
        """One row's circuits. Every other row's have the same gates."""
        return self.compile(self.family.example)

    @property
    def measured_qubits(self) -> tuple[int, ...]:
        return self.layout.measured_qubits

    @property
    def n_gates(self) -> int:
        return self.example.n_gates


def compile_shape(
    shape: Family, profile: Profile, *, native: bool = True, fold: int = 1
) -> Template:
    """Compile a network's shape, or any family, in native gates if we write those of `profile`.

    With `native=False` the provider's compiler chooses the qubits. The odd `fold` multiplies the
    gates, and so their noise; a device that has no noise ignores it.
    """
    return _template(shape, _target(profile, native, fold))


def compile_circuits(
    circuits: CircuitBatch, profile: Profile, *, native: bool = True, fold: int = 1
) -> CircuitBatch:
    """Compile any circuits, such as those of `CircuitBatch.from_braket`, as `compile_shape` would.

    Bit `k` of an outcome keeps its meaning, although `measured_qubits[k]` may be another qubit.
    """
    target = _target(profile, native, fold)
    check_width(len(circuits.qubits), profile)
    if target.writer:
        circuits = replace(circuits, gates=tuple(expand(circuits.gates, keep={"cz", "cnot"})))
    found = target.route(circuits)
    measured = [found.places[qubit] for qubit in circuits.measured_qubits]
    return target.write(found.apply(circuits.gates), measured, len(circuits))


def calibration_circuits(
    measured_qubits: Sequence[int], profile: Profile, *, native: bool = True
) -> CircuitBatch:
    """Two circuits on a compiled circuit's measured qubits: all of them 0, then all of them 1."""
    gates = [rotation("y", qubit, np.array([0.0, np.pi])) for qubit in measured_qubits]
    return _target(profile, native, 1).write(gates, measured_qubits, 2)


def is_native(profile: Profile, native: bool) -> bool:
    """Whether circuits for `profile` get its own gates, on physical qubits that we choose."""
    return _target(profile, native, 1).writer is not None


def _target(profile: Profile, native: bool, fold: int) -> Target:
    if require_count("fold", fold, 1, MAX_FOLD) % 2 == 0:
        raise InputError(f"fold must be odd, since a gate is undone and done again, not {fold}.")
    writer = profile.vendor.writer
    if writer and native and profile.chip and writer.gate_set <= profile.native_gates:
        return Target(profile, writer, fold)
    if profile.kind == "emulator":
        raise InputError(
            f"{profile.name} cannot be emulated: that takes calibration data, and native gates "
            "that the package writes. Use local, or an emulator that `evqkan devices` lists."
            if native
            else f"{profile.name} has no compiler and runs only native gates. Leave them on."
        )
    if profile.own_device:  # It has no compiler that would cancel the folds.
        return Target(profile, None, fold)
    if fold > 1 and profile.noisy:
        raise InputError(
            f"The compiler of {profile.name} would cancel folded gates. Extrapolation needs "
            "native gates; here, turn it off."
        )
    return Target(profile, None)


@lru_cache(maxsize=256)
def _template(family: Family, target: Target) -> Template:
    if target.fold > 1:
        return replace(_template(family, replace(target, fold=1)), target=target)
    check_width(family.width, target.profile)
    found = target.route(family.example, family.layout.postselected)
    return Template(family, family.layout.moved(found.places), target, found)
