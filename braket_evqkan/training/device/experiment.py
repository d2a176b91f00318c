"""What training will measure, by arithmetic. The price and the training both take it from here."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from pydantic import JsonValue

from braket_evqkan.circuits.family import Family
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.devices.batch import Batch
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.model.file import fingerprint
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import PAPER_TRIALS, Hyperparameters, build_networks
from braket_evqkan.network import Network
from braket_evqkan.options import DEFAULT_SHOTS, SHIFTING, UNSUPPORTED, TuneOptions
from braket_evqkan.runs.experiment import (
    MAX_ROWS,
    MIN_EXPECTED_KEPT,
    Experiment,
    digest,
    require_runnable,
    syntheses,
)
from braket_evqkan.runs.plan import plan_of
from braket_evqkan.runs.precision import ENOUGH_KEPT
from braket_evqkan.runs.prediction import schedule_notes, sized_plan
from braket_evqkan.runs.probe import Probe, alike
from braket_evqkan.runs.schedule import Schedule
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.training.device.shift_rule import count_shifts
from braket_evqkan.training.objective import Objective

# The default steps from a trained model, and from scratch.
STEPS = {
    "gauss-newton": (7, 30),
    "adam": (30, 150),
    "spsa": (200, 1000),
    "cobyla": (PAPER_TRIALS, PAPER_TRIALS),
}
BATCH_SIZES = {"gauss-newton": 64, "adam": 16, "spsa": 16, "cobyla": 64}
SHIFT_SHARE = 8
CHECK_ROWS = 64
# The check measures its rows as often as this share of the training's shots allows, within limits.
CHECK_SHARE = 0.4
MAX_CHECK_REPEATS = 8
# The check takes up to a quarter of the table, or up to half to reach this many rows.
FEW_CHECK_ROWS = 5
# What one step may hold in memory, in numbers.
MAX_STEP_NUMBERS = 2**26
# COBYLA keeps square matrices of this side, and spends a trial on each parameter before it moves.
MAX_COBYLA_PARAMS = 2000
# A Gauss–Newton step takes the cube of its residuals in time, and about a second for this many.
MAX_RESIDUALS = 2000
REMEMBERED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Training:
    """A training with every default filled in. It never trains on the rows of its check."""

    setup: DeviceSetup
    schedule: Schedule
    optimizer: str
    n_params: int
    warm_start: bool
    steps: int
    batch_size: int
    shots: int
    shift_shots: int
    check_rows: int
    n_outputs: int
    steps_done: int = 0

    @property
    def remembered_rows(self) -> int:
        """How many of the latest measured rows a Gauss–Newton step fits."""
        return max(self.batch_size, min(REMEMBERED_ROWS, MAX_RESIDUALS // self.n_outputs))

    @property
    def slope_variance(self) -> float:
        """About that of a measured slope."""
        return 1 / self.shift_shots if self.setup.options.uses_shots else 0.0

    @property
    def check_repeats(self) -> int:
        """How often the check measures each of its rows with each of its two models."""
        batches = self.steps * (1 if self.optimizer == "cobyla" else 2)  # Shifts count as one.
        affordable = CHECK_SHARE * batches * self.batch_size / (2 * max(self.check_rows, 1))
        return int(np.clip(affordable, 1, MAX_CHECK_REPEATS))

    def rounds_after(self, steps: int) -> list[list[Probe]]:
        """What is left to measure once that many steps are done."""
        rounds, points = [], 2 if self.optimizer == "spsa" else 1
        if left := max(self.steps - steps, 0):
            rounds += self._layers(points * self.batch_size, "training", self.shift_shots, left)
        if self.check_rows:
            rounds += self._layers(2 * self.check_rows * self.check_repeats, "check", 0, 1)
        return rounds

    def plan(self) -> Plan:
        """List every round, checking each kind of circuit against the device."""
        planned = self.rounds_after(min(self.steps_done, self.steps - 1))
        found = plan_of(self.setup, planned, self.notes(), len(self.schedule.rounds[0]) > 1)
        return replace(found, upper_bound=found.upper_bound or self.optimizer == "cobyla")

    def notes(self) -> tuple[str, ...]:
        shifts = f" and {self.shift_shots:,} for each shift" if self.shift_shots else ""
        check = f", then a check on {self.check_rows:,} rows" if self.check_rows else ""
        options = self.setup.options
        amount = f"{self.shots:,} shots{shifts}" if options.uses_shots else "exact probabilities"
        notes = [
            f"Training with {self.optimizer}: {self.steps:,} steps of {self.batch_size:,} rows at "
            f"{amount}{check}."
        ]
        if self.steps_done:
            notes.append(
                f"The checkpoint has the first {self.steps_done:,}, which are not paid again."
            )
        if self.optimizer == "cobyla" and self.steps < 2 * self.n_params:
            notes.append(
                f"COBYLA spends its first {self.n_params + 1:,} trials on one parameter each, so "
                "it will learn little in this many. Adam needs far fewer shots."
            )
        return *notes, *schedule_notes(self.schedule, self.setup)

    def _layers(self, rows: int, purpose: str, shift_shots: int, repeats: int) -> list[list[Probe]]:
        """For each layer's round, what measuring `rows` rows takes."""

        def asked(shape: Shape) -> Iterator[Probe]:
            probe = partial(Probe, family=shape, purpose=purpose, repeats=repeats)
            yield probe(row_shots=alike(self.shots, rows))
            if shift_shots:
                yield probe(row_shots=alike(shift_shots, rows * count_shifts(shape)))

        return [
            [e for one in layer for s in one.settings for e in asked(cast(Shape, s.family))]
            for layer in zip(*self.schedule.rounds, strict=True)
        ]


def size_training(
    networks: Sequence[Network],
    rows: int,
    tuning: TuneOptions,
    setup: DeviceSetup,
    *,
    warm_start: bool,
) -> Training:
    """Decide the steps, rows and shots of training on a table of `rows` rows."""
    options = setup.options
    rows = require_count("The number of rows", rows, 2, MAX_ROWS)
    for name, advice in UNSUPPORTED.items():
        if getattr(options, name):
            raise InputError(f"Training does not take {name}. {advice}")
    optimizer, shots = _optimizer(tuning, networks[0]), options.shots or DEFAULT_SHOTS
    n_outputs = sum(len(network.outputs) for network in networks)
    n_params = sum(network.n_params for network in networks)
    if optimizer == "cobyla" and n_params > MAX_COBYLA_PARAMS:
        raise InputError(
            f"COBYLA takes at most {MAX_COBYLA_PARAMS:,} parameters, and this model has "
            f"{n_params:,}. Use adam or spsa."
        )
    wanted = CHECK_ROWS * warm_start if tuning.check_rows is None else tuning.check_rows
    check_rows = min(wanted, max(rows // 4, FEW_CHECK_ROWS), rows // 2)
    if check_rows == 1:
        raise InputError(
            f"{rows} rows are too few to train on some and check the result on others. Give at "
            f"least 4, or pass {option('check_rows', 0)} to keep the result unchecked."
        )
    batch_size = min(tuning.batch_size or BATCH_SIZES[optimizer], rows - check_rows)
    if optimizer == "gauss-newton" and batch_size > (most := MAX_RESIDUALS // n_outputs):
        if tuning.batch_size:
            raise InputError(
                f"A gauss-newton step of {batch_size:,} rows would take too long to solve. "
                f"Set batch_size to {most:,} or less, or use adam."
            )
        batch_size = most
    training = Training(
        setup,
        Schedule.of(NetworkChain.sized(networks), alike(shots, 1), setup),
        optimizer,
        n_params,
        warm_start,
        tuning.steps or STEPS[optimizer][not warm_start],
        batch_size,
        shots,
        (tuning.shift_shots or -(-shots // SHIFT_SHARE)) if optimizer in SHIFTING else 0,
        check_rows,
        n_outputs,
    )
    _require_room(training)
    return training


def _optimizer(tuning: TuneOptions, network: Network) -> str:
    """Gauss–Newton needs angles that are linear in the coefficients."""
    linear = network.activation != "acos"
    if tuning.optimizer == "gauss-newton" and not linear:
        raise InputError(
            "gauss-newton cannot train the paper preset's acos. Use adam, spsa or cobyla."
        )
    return tuning.optimizer or ("gauss-newton" if linear and not tuning.learning_rate else "adam")


@dataclass(frozen=True, eq=False)
class TrainingExperiment(Experiment):
    """Training `start` from shots on the rows of `objective`: onward, or else from scratch.

    `steps_done` are steps that an earlier release's run took, and that this one goes on from.
    """

    start: Model
    objective: Objective
    tuning: TuneOptions
    warm_start: bool
    table_notes: tuple[str, ...] = ()
    steps_done: int = 0

    @cached_property
    def training(self) -> Training:
        networks, n_rows = self.start.networks, len(self.objective.x)
        sized = size_training(networks, n_rows, self.tuning, self.setup, warm_start=self.warm_start)
        return replace(sized, steps_done=self.steps_done)

    @property
    def families(self) -> list[Family]:
        return self.training.schedule.families

    @cached_property
    def plan(self) -> Plan:
        return self.training.plan()

    @property
    def settings(self) -> dict[str, JsonValue]:
        """The options of `tune`, with every default filled in."""
        decided = ("optimizer", "warm_start", "steps", "batch_size", "shift_shots", "check_rows")
        measured = ("synthesis", "seed", "readout_correction", "native", "copies")
        return {
            **asdict(self.tuning),
            **{name: getattr(self.training, name) for name in decided},
            "shots": self.training.shots if self.options.uses_shots else None,
            **{name: getattr(self.options, name) for name in measured},
        }

    def check(self) -> None:
        require_runnable(self.training.schedule.families, self.setup)
        if not self.options.uses_shots:
            return
        acceptance, shots = self.start.evaluate(self.objective.x)[1], self.training.shots
        typical = max(float(np.median(acceptance.min(axis=1))), 1e-12)
        if typical * max(shots, self.profile.min_shots) < MIN_EXPECTED_KEPT:
            raise PostselectionError(
                f"At acceptance {typical:.2g}, fewer than {MIN_EXPECTED_KEPT} of {shots:,} "
                "shots would survive postselection in most rows, so nothing was run. Use about "
                f"{ENOUGH_KEPT / typical:,.0f} shots, or fewer layers."
            )

    def _choices(self) -> dict[str, JsonValue]:
        names = ("optimizer", "learning_rate", "warm_start", "steps", "batch_size", "shots")
        settings = self.settings
        return {
            "work": "training",
            "steps_done": self.steps_done or None,
            "model": fingerprint(self.start),
            "rows": digest(self.objective.x, self.objective.loss.targets),
            "syntheses": syntheses(self.families),
            **{name: settings[name] for name in (*names, "shift_shots", "check_rows")},
        }


def paper_plan(
    setup: DeviceSetup,
    *,
    n_qubits: int = 3,
    n_layers: int = 3,
    n_features: int = 4,
    task: str = "regression",
    trials: int = PAPER_TRIALS,
    train_rows: int = 10,
    test_rows: int = 50,
    attempts: int = 10,
) -> Plan:
    """Plan the paper's experiment: in each attempt, COBYLA from scratch and one run of the test."""
    require_count("attempts", attempts, 1, 1_000_000)
    settings = Hyperparameters(n_qubits, n_layers, "paper")
    networks = build_networks(settings, task, train_rows, n_features, 1)
    tuning = TuneOptions("cobyla", steps=trials, batch_size=train_rows)
    training = size_training(networks, train_rows, tuning, setup, warm_start=False).plan()
    test = sized_plan(NetworkChain.sized(networks), test_rows, setup)

    def repeated(*batches: Batch) -> tuple[Batch, ...]:
        return tuple(one.repeated(attempts) for one in batches)

    summary = f"The paper's protocol: {attempts:,} trainings, each tested on {test_rows:,} rows."
    return replace(
        training,
        batches=repeated(*training.batches, *test.batches),
        expected=repeated(*training.expected, *test.expected),
        notes=(summary, *training.notes),
    )


def _require_room(training: Training) -> None:
    def numbers(rows: int, shifted: bool) -> int:
        return rows * sum(
            (1 + shifted * count_shifts(shape)) * (shape.n_layers + 4) * shape.n_indices**2
            for shape in cast(list[Shape], training.schedule.families)
        )

    for name, needed in [
        ("batch_size", numbers(training.batch_size, bool(training.shift_shots))),
        ("check_rows", numbers(training.check_rows * training.check_repeats, False)),
    ]:
        if needed > MAX_STEP_NUMBERS:
            rows = getattr(training, name)
            most = rows * MAX_STEP_NUMBERS // needed
            advice = f"Set {name} to {most:,} or less" if most else "Use fewer layers or qubits"
            raise InputError(
                f"Measuring {rows:,} rows at once would take too much memory for this network. "
                f"{advice}{', or use spsa' if training.shift_shots else ''}."
            )
