"""Which circuits a run measures in each round, and how their shots are shared out.

Planning and running both take these decisions from here, so the plan is the run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from math import ceil, sqrt
from typing import NamedTuple, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape, split_applies
from braket_evqkan.cost.batching import Demand
from braket_evqkan.cost.payment import Payment, resolve_profile
from braket_evqkan.cost.slots import MIN_SLOT_SHOTS
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import Template, calibration_circuits, compile_shape, is_native
from braket_evqkan.devices.placement import estimated_fidelity
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.settings import group_paulis, strings_of
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.runs.options import RunOptions

MAX_CONTROL_ROWS = 40
# Each of the two calibration circuits gets this share of the run's shots, within these multiples
# of one row's shots: its error then stays below a row's own, at a small part of the price.
CALIBRATION_SHARE = 0.05
CALIBRATION_MULTIPLES = (0.25, 4)
MIN_CALIBRATION_SHOTS = 100


@dataclass(frozen=True)
class Setting:
    """Pauli strings that are read from the same shots of circuits of one shape."""

    shape: Shape
    paulis: tuple[str, ...]


# The settings of each round of one network.
Rounds = tuple[tuple[Setting, ...], ...]


class RowShots(NamedTuple):
    """Rows that are to be measured with circuits of `shape`, and their `shots` [row]."""

    shape: Shape
    shots: Array
    purpose: str


class PlannedRound(NamedTuple):
    """All that one round measures, for work that has `repeats` such rounds."""

    rows: tuple[RowShots, ...]
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Schedule:
    """The rounds of each network, and the shots asked for each setting.

    `shots` is an array [row], a broadcast one where all rows are alike.
    """

    networks: tuple[Rounds, ...]
    shots: Array
    reference_rows: int = 0
    control_rows: int = 0

    @property
    def shapes(self) -> list[Shape]:
        return [s.shape for rounds in self.networks for settings in rounds for s in settings]

    @property
    def reference_shots(self) -> Array:
        """Every row inherits the reference rows' noise, so they get the most that any row gets."""
        return np.full(self.reference_rows, tally_shots(self.shots)[0][-1])

    @property
    def control_shots(self) -> Array:
        """Control rows stand for the user's, so they get the shots of a typical one."""
        levels, rows = tally_shots(self.shots)
        mean = np.average(levels, weights=rows)
        return np.full(self.control_rows, levels[np.abs(levels - mean).argmin()])

    def planned_rounds(self) -> list[PlannedRound]:
        groups = [
            (self.shots, "prediction"),
            (self.reference_shots, "mitigation"),
            (self.control_shots, "control"),
        ]
        return [
            PlannedRound(
                tuple(
                    RowShots(setting.shape, shots, purpose)
                    for shots, purpose in groups
                    for settings in layer
                    for setting in settings
                    if len(shots)
                )
            )
            for layer in zip_longest(*self.networks, fillvalue=())
        ]


def make_schedule(
    networks: Sequence[Network], shots: Array, options: RunOptions, profile: Profile
) -> Schedule:
    """Choose the settings and their syntheses for every round."""
    scheduled = tuple(
        tuple(
            choose_settings(
                strings_of(round_observables(network, number)),
                network,
                depth,
                shots,
                DeviceSetup(profile, options),
            )
            for number, depth in enumerate(network.round_depths)
        )
        for network in networks
    )
    if not profile.noisy:
        return Schedule(scheduled, shots)
    controls = min(ceil(sqrt(len(shots)) / 2), len(shots) // 2, MAX_CONTROL_ROWS)
    return Schedule(scheduled, shots, options.reference_rows, controls)


@lru_cache(maxsize=256)
def round_observables(network: Network, number: int) -> tuple[PauliSum, ...]:
    """What is measured in round `number` (from 0): the next layer's features, or the outputs."""
    if number == len(network.round_depths) - 1:
        return network.outputs
    identity = "I" * network.n_qubits
    return tuple(PauliSum(((0.5, pauli), (0.5, identity))) for pauli in network.feature_paulis)


def choose_settings(
    paulis: Iterable[str],
    network: Network,
    n_layers: int,
    shots: Array,
    setup: "DeviceSetup",
) -> tuple[Setting, ...]:
    """Return the settings that measure `paulis` after the first `n_layers` layers.

    A setting that `split` cannot measure is `compact`, even where `split` was asked for.
    """
    groups = group_paulis(paulis)
    if not groups:
        raise InputError("The observable is a constant, so there is nothing to measure.")
    if (synthesis := setup.options.synthesis) == "auto":
        synthesis = "split" if _split_pays(network, n_layers, shots, setup) else "compact"
    settings = []
    for basis, members in groups.items():
        chosen = "compact" if synthesis == "split" and not split_applies(basis) else synthesis
        shape = Shape(network.n_qubits, n_layers, network.start, basis, chosen)
        settings.append(Setting(shape, members))
    return tuple(settings)


def _split_pays(network: Network, n_layers: int, shots: Array, setup: "DeviceSetup") -> bool:
    """Whether `split`, which suffers least from noise, takes no more shots than `compact`.

    Only the device's least shots for a circuit can make it take more. Changing over where the two
    take the same keeps the price from jumping. On many sites the two differ in their reserve for a
    rough day too, so a number of shots never changes over there.
    """
    profile, strata = setup.profile, network.n_indices
    compact = Shape(network.n_qubits, n_layers, network.start, "Z" * network.n_qubits, "compact")
    if compact.width > profile.n_qubits:
        return True
    if profile.kind == "simulator":
        return False  # Each circuit is billed a minimum time, and there is no noise to save.
    widths = np.array([replace(compact, synthesis="split").width, compact.width])
    at_once = np.minimum(setup.most_sites, profile.n_qubits // widths)
    if setup.uses_sites and profile.program_sets:  # The least shots cost next to nothing here.
        return True
    if at_once[0] >= 1.5 * strata and not setup.options.precision:
        return True
    if setup.options.precision and at_once[1] > 1:
        # `compact` is noisier and loses more sites on a rough day. A finer precision must not
        # lower the total.
        at_once = at_once * [1, 0.48]
    levels, rows = tally_shots(shots)
    taken = np.maximum(levels, [[strata * setup.least_shots], [setup.least_shots]]) @ rows / at_once
    return bool(taken[0] <= taken[1])


def shots_per_circuit(shots: Array, strata: int, profile: Profile) -> Array:
    """Share each row's shots equally among its circuits, up to the device's minimum at least."""
    return np.maximum(-(-shots // strata), profile.min_shots)


def tally_shots(shots: Array) -> tuple[Array, Array]:
    """Return the different numbers of shots, ascending, and how many rows have each."""
    if shots.strides == (0,):
        return shots[:1], np.array([len(shots)])
    return np.unique(shots, return_counts=True)


def noise_scales(options: RunOptions, profile: Profile) -> tuple[int, ...]:
    """The noise scales at which every circuit runs. Without noise there is nothing to scale."""
    scales = options.extrapolation
    return scales if profile.noisy and isinstance(scales, tuple) and scales else (1,)


@dataclass(frozen=True)
class DeviceSetup:
    """A device with the options that shape its circuits."""

    profile: Profile
    options: RunOptions

    @classmethod
    def resolve(cls, options: RunOptions, payment: Payment) -> Self:
        """Look the device up without going online, with the limits that `payment` gives it."""
        if payment.debias:  # IonQ's compiler does the debiasing, and native gates bypass it.
            options = replace(options, native=False)
        profile = resolve_profile(options.device, payment)
        if not isinstance(options.device, str):  # The profile holds it; options must be JSON.
            options = replace(options, device=profile.name)
        return cls(profile, options)

    @property
    def scales(self) -> tuple[int, ...]:
        return noise_scales(self.options, self.profile)

    @property
    def uses_sites(self) -> bool:
        """Whether circuits run on qubits that we know, so that those can be surveyed."""
        profile = self.profile
        return bool(
            profile.own_device or (profile.noisy and is_native(profile, self.options.native))
        )

    @property
    def most_sites(self) -> int:
        """How many circuits may run at once, if they fit."""
        if self.profile.own_device or not self.uses_sites:
            return 1
        return self.profile.n_qubits if self.options.copies == "auto" else self.options.copies

    @property
    def least_shots(self) -> int:
        """The fewest shots that a circuit gets."""
        return max(self.profile.min_shots, MIN_SLOT_SHOTS * self.uses_sites)

    def template(self, shape: Shape, scale: int = 1) -> Template:
        return compile_shape(shape, self.profile, native=self.options.native, fold=scale)

    def fidelity(self, shape: Shape) -> float:
        """The chance that a shot suffers no error, as far as the device's calibration tells."""
        chip = self.profile.chip
        if not (chip and (batch := self.template(shape).example).verbatim):
            return 1.0
        return estimated_fidelity(batch.gates, batch.measured_qubits, chip)

    def survival(self, shape: Shape, acceptance: Array) -> Array:
        """The share of shots that survive at worst: if any error makes a shot read at random."""
        fidelity, by_chance = (
            self.fidelity(shape),
            0.5 ** len(self.template(shape).layout.postselected),
        )
        return fidelity * acceptance + (1 - fidelity) * by_chance

    def demands(self, shape: Shape, shots: Array, purpose: str) -> list[Demand]:
        """What a probe with `shots` [row] will request. Circuits that cannot run are refused."""
        levels, rows = tally_shots(shots)
        each, level = np.unique(
            shots_per_circuit(levels, shape.strata, self.profile), return_inverse=True
        )
        circuits = np.bincount(level, rows).astype(int) * shape.strata
        demands = []
        for scale in self.scales:
            batch = self.template(shape, scale).example
            demands += [
                self._demand(batch, purpose_at(purpose, scale), int(number), int(amount))
                for number, amount in zip(circuits, each, strict=True)
            ]
        return demands

    def calibration(self, shapes: Iterable[Shape], shots: Array) -> list[Request]:
        """The circuits that measure the readout errors for `shapes`, if those get corrected."""
        if not (self.profile.noisy and self.options.readout_correction):
            return []
        needed = {self.template(shape).measured_qubits for shape in shapes}
        if self.profile.paid:
            # One pair, so that the price does not depend on where that day's circuits lie.
            # It could be too wide for an emulator.
            needed = {tuple(sorted({qubit for qubits in needed for qubit in qubits}))}
        levels, rows = tally_shots(shots)
        least, most = (multiple * levels[-1] for multiple in CALIBRATION_MULTIPLES)
        if self.options.precision:
            least = levels[-1]
        amount = np.clip(CALIBRATION_SHARE * (levels @ rows), least, most)
        amount = max(int(amount), MIN_CALIBRATION_SHOTS, self.profile.min_shots)
        return [
            Request(
                calibration_circuits(qubits, self.profile, native=self.options.native),
                np.full(2, amount),
                "calibration",
            )
            for qubits in _widest(needed)
        ]

    def calibration_demands(self, calibration: Sequence[Request]) -> list[Demand]:
        return [self._demand(r.circuits, r.purpose, 2, int(r.shots[0])) for r in calibration]

    def _demand(self, batch: CircuitBatch, purpose: str, circuits: int, shots: int) -> Demand:
        # More shots than a task takes are spread over several tasks.
        check_circuits(batch, min(shots, self.profile.max_shots), self.profile)
        return Demand(purpose, circuits, shots, batch.n_gates, len(batch.measured_qubits))


def purpose_at(purpose: str, scale: int) -> str:
    return purpose if scale == 1 else "mitigation"


def _widest(needed: set[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Choose sets of qubits, widest first, until every qubit is in one."""
    chosen: list[tuple[int, ...]] = []
    for qubits in sorted(needed, key=lambda qubits: (-len(qubits), qubits)):
        if set(qubits).difference(*chosen):
            chosen.append(qubits)
    return chosen
