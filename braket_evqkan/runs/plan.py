"""Plans: work with every default resolved. A plan is what is priced, run, hashed and stored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import NamedTuple, Self

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.cost.batching import Round, Workload
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request, SurveyError
from braket_evqkan.devices.simulator import require_simulable
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.measurement.postselection import PostselectionError
from braket_evqkan.model.file import fingerprint
from braket_evqkan.model.model import Model, Table
from braket_evqkan.network import Network
from braket_evqkan.runs.measure import choose_controls, choose_reference, evaluate_all
from braket_evqkan.runs.options import DEFAULT_SHOTS, MAX_SHOTS, RunOptions
from braket_evqkan.runs.precision import ENOUGH_KEPT, MAX_BIAS_SHARE, forecast_shots, shots_needed
from braket_evqkan.runs.result import Rows, excess
from braket_evqkan.runs.schedule import (
    DeviceSetup,
    Schedule,
    make_schedule,
    shots_per_circuit,
    tally_shots,
)
from braket_evqkan.runs.side_by_side import site_workload
from braket_evqkan.runs.survey import Outlooks, listed_outlook, shallower, worst_bias

MAX_ROWS = 10**9
# A recorded run holds all its counts in memory, and a paid one all the circuits of a round.
MAX_RECORDED_CIRCUITS = 1_000_000
# A paid row that expects fewer survivors has over a 5% chance of giving nothing at all.
MIN_EXPECTED_KEPT = 3
# What a default fit aims for, and so what is assumed of a model that is not there yet.
ASSUMED_ACCEPTANCE = 0.6
LOW_FIDELITY = 0.5


class OutOfReachError(InputError):
    """The bias of a device is too large for the precision, however many shots are taken."""


@dataclass(frozen=True, eq=False)
class Plan(ABC):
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
        return replace(self, setup=replace(self.setup, profile=profile))

    @property
    @abstractmethod
    def workload(self) -> Workload:
        """The circuits and shots of every round, which is all that a price needs."""

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of its circuits, if they are a network's."""
        return []

    @abstractmethod
    def check(self) -> None:
        """Refuse, before the first circuit, what would fail or give nothing."""

    @abstractmethod
    def _choices(self) -> dict[str, JsonValue]:
        """What was decided for this kind of work, with None for a choice that changes nothing."""

    def identity_in_format_1(self, debias: bool = False) -> str:
        """What ledgers and checkpoints of format 1 call this work, if it is worded the same."""
        return ""

    def calibration(self) -> list[Request]:
        """The circuits that measure readout errors along with the first round."""
        return []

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
        if not setup.uses_sites or self.profile.own_device:
            return False
        return setup.most_sites < max((room // shape.width for shape in self.shapes), default=0)

    @property
    def identity(self) -> str:
        """The SHA-256 of `description`, by which a ledger or a checkpoint knows this work."""
        return identity_of(self.description)


def identity_of(description: dict[str, JsonValue]) -> str:
    return sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class PredictionPlan(Plan):
    """Predicting `rows` with `model`. `table_notes` say what was made of their cells."""

    model: Model
    rows: Rows
    table_notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, table: Table, setup: DeviceSetup) -> Self:
        """Plan to predict `table`, or a pilot's share of it."""
        prepared = model.prepare(table)
        rows = Rows.select(table, prepared, pilot_rows(len(prepared.values), setup.options))
        return cls(setup, model, rows, tuple(prepared.encoded.notes))

    @property
    def schedule(self) -> Schedule:
        """Every round's settings, and every row's shots if the chip keeps to its calibration."""
        return self._listed[0]

    @property
    def shapes(self) -> list[Shape]:
        return self.schedule.shapes

    @property
    def bias_shares(self) -> Array:
        """[row]: the share of the variance that `precision` allows which goes to the bias."""
        return self._listed[1]

    def schedule_for(self, outlooks: Outlooks, *, strict: bool = False) -> Schedule:
        """The schedule on other sites. With `strict`, refuse a precision that they cannot give."""
        if self.options.precision is None:
            return self.schedule
        shots, shares = self._forecast(self.schedule, outlooks)
        if strict and self._typical(shares) > 1:
            raise SurveyError(self._out_of_reach(shares))
        return replace(self.schedule, shots=shots)

    @cached_property
    def _listed(self) -> tuple[Schedule, Array]:
        networks, options, n_rows = self.model.networks, self.options, len(self.rows.x)
        if options.precision is None:
            return schedule_alike(networks, n_rows, self.setup), np.zeros(1)
        # The synthesis depends on the shots, and the shots a little on the synthesis.
        schedule = schedule_alike(networks, n_rows, self.setup, MAX_SHOTS)
        for _ in range(2):
            assumed = schedule.networks
            shots, shares = self._forecast(schedule, partial(listed_outlook, self.setup))
            schedule = make_schedule(networks, shots, options, self.profile)
            if schedule.networks == assumed:
                break
        return replace(schedule, networks=assumed), shares

    def _forecast(self, schedule: Schedule, outlooks: Outlooks) -> tuple[Array, Array]:
        allowed = partial(excess, self.model.head, self.options.precision or 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            needed, shares = forecast_shots(
                self.model.trained_networks, self.rows.x, schedule, self.setup, outlooks, allowed
            )
        return _require_reachable(needed, self.options, self.rows.name), shares

    def _typical(self, shares: Array) -> float:
        """No bias moves a classifier's sure rows, so its doubtful ones decide."""
        return float(np.quantile(shares, 0.5 if self.model.task == "regression" else 0.9))

    def _out_of_reach(self, shares: Array) -> str:
        precision = self.options.precision or 0.0
        bias = precision * self._typical(shares) ** 0.5
        return (
            f"A precision of {precision:g} is out of reach on {self.profile.name}: its noise "
            f"leaves a bias of about {bias:.2g}, which no number of shots removes. Ask "
            f"for {option('precision', float(f'{1.5 * bias:.2g}'))} or more."
            + shallower(self.schedule.shapes)
        )

    @property
    def warnings(self) -> list[str]:
        """What the user should know before the first circuit."""
        warnings = noise_warnings(self.schedule, self.setup)
        if self._typical(self.bias_shares) > MAX_BIAS_SHARE:
            warnings.append(self._out_of_reach(self.bias_shares))
        elif (beyond := np.flatnonzero(self.bias_shares > 1)).size:
            warnings.append(
                f"The bias of {self.profile.name} will keep {self.rows.name(beyond)} from a "
                f"precision of {self.options.precision:g}. Their error bars will say so."
            )
        return warnings

    @cached_property
    def controls(self) -> Array:
        """The made-up rows that show the bias which mitigation leaves."""
        return choose_controls(self.model.trained_networks, self.schedule.control_rows)

    @cached_property
    def reference(self) -> Array:
        """The made-up rows that recalibrate the output."""
        count = self.options.reference_rows * self.profile.noisy
        return choose_reference(self.model.trained_networks, count)

    @cached_property
    def workload(self) -> Workload:
        share, precision = self._typical(self.bias_shares), self.options.precision
        if self.profile.paid and share > MAX_BIAS_SHARE:
            raise OutOfReachError(self._out_of_reach(self.bias_shares))
        notes = [*pilot_notes(self.rows.total, self.options), *self.warnings]
        noisy = self.profile.noisy
        found = workload_of(self.schedule, self.setup, notes, self.schedule_for)
        return replace(found, bias=precision * share**0.5 if precision and noisy else None)

    def calibration(self) -> list[Request]:
        return self.setup.calibration(self.schedule.shapes, self.schedule.shots)

    def check(self) -> None:
        _ = self.reference
        if self.profile.paid:
            self.require_recordable()
            self._require_survivors()
        require_runnable(self.schedule.shapes, self.setup)

    def require_recordable(self) -> None:
        circuits = len(self.rows.x) * sum(shape.strata for shape in self.schedule.shapes)
        if circuits > MAX_RECORDED_CIRCUITS:
            raise InputError(
                f"This run has {circuits:,} circuits, and a paid or recorded run at most "
                f"{MAX_RECORDED_CIRCUITS:,}. Run the table in parts."
            )

    def identity_in_format_1(self, debias: bool = False) -> str:
        options = asdict(self.options) | ({"native": True} if debias else {})
        del options["copies"]
        return digest(self.rows.x, after=[fingerprint(self.model), options])

    def _choices(self) -> dict[str, JsonValue]:
        options, shapes = self.options, self.schedule.shapes
        each = [shots_per_circuit(self.schedule.shots[0], s.strata, self.profile) for s in shapes]
        return {
            "work": "prediction",
            "model": fingerprint(self.model),
            "rows": digest(self.rows.x),
            "syntheses": [shape.synthesis for shape in shapes],
            "shots_per_circuit": None if options.precision else [int(shots) for shots in each],
            "precision": options.precision,
            "reference_rows": len(self.reference) or None,
        }

    def _require_survivors(self) -> None:
        schedule, rows, trained = self.schedule, self.rows, self.model.trained_networks
        strata = {shape.strata for shape in schedule.shapes}
        totals = [k * shots_per_circuit(schedule.shots, k, self.profile) for k in strata]
        shots, acceptance = np.min(totals, axis=0), evaluate_all(trained, rows.x)[1]
        if (starved := np.flatnonzero(shots * acceptance < MIN_EXPECTED_KEPT)).size:
            raise PostselectionError(
                f"Fewer than {MIN_EXPECTED_KEPT} of {shots[starved].max():,} shots would survive "
                f"postselection in {rows.name(starved)}, so nothing was sent. "
                + shots_needed(trained, rows.x[starved])
            )
        survival = np.min([self.setup.survival(s, acceptance) for s in schedule.shapes], axis=0)
        if (drowned := np.flatnonzero(shots * survival < 1)).size:
            raise PostselectionError(
                f"Under {self.profile.name}'s noise perhaps no shot would survive postselection in "
                f"{rows.name(drowned)}, so nothing was sent. Use fewer layers, the split "
                "synthesis or more shots."
            )


class RowCircuit(NamedTuple):
    """One of the circuits that measure a row's outputs: number `stratum` of its `template`."""

    circuit: CircuitBatch
    shape: Shape
    template: Template
    stratum: int
    acceptance: float

    @property
    def caption(self) -> str:
        """How to read its results."""
        return self.template.describe(self.stratum)


def row_circuits(model: Model, x: Array, setup: DeviceSetup) -> list[RowCircuit]:
    """The last round's circuits for the one row of `x`, with exact features between the layers."""
    schedule, found = schedule_alike(model.networks, 1, setup), []
    for trained, rounds in zip(model.trained_networks, schedule.networks, strict=True):
        network, params = trained.network, trained.params
        acceptance = float(network.evaluate(params, x)[1][0])
        for shape in (setting.shape for setting in rounds[-1]):
            template = setup.template(shape)
            batch = template.bind(network.start_angles(x), network.angles(params, x))
            found += [
                RowCircuit(batch[k], shape, template, k, acceptance) for k in range(len(batch))
            ]
    return found


def sized_workload(
    networks: Sequence[Network],
    n_rows: int,
    setup: DeviceSetup,
    acceptance: float = ASSUMED_ACCEPTANCE,
) -> Workload:
    """What predicting `n_rows` unknown rows takes. Only `precision` depends on `acceptance`."""
    options = setup.options
    notes, needed = pilot_notes(n_rows, options), None
    if options.precision:
        if not 0 < acceptance <= 1:
            raise InputError(f"acceptance must be above 0 and at most 1, not {acceptance!r}.")
        gain = sum(weight**2 for weight in extrapolation_weights(setup.scales))
        needed = max(gain / options.precision / options.precision, ENOUGH_KEPT) / acceptance
        notes.append(
            f"With no model, precision is that of an output near 0 on the scale of -1 to 1, at "
            f"acceptance {acceptance:g}, before the device's bias and the noise of earlier layers."
        )

    def schedule_at(markup: float) -> Schedule:
        if needed is None:
            return schedule_alike(networks, n_rows, setup)
        shots = _require_reachable(np.array([needed * markup]), options, lambda rows: "a row")
        return schedule_alike(networks, n_rows, setup, shots[0])

    plain = schedule_at(1)

    def schedule_for(outlooks: Outlooks) -> Schedule:
        markup = max(outlooks(shape).moments[1] for shape in plain.shapes)
        return replace(plain, shots=schedule_at(markup if options.readout_correction else 1).shots)

    listed = schedule_for(partial(listed_outlook, setup))
    found = workload_of(listed, setup, [*notes, *noise_warnings(listed, setup)], schedule_for)
    if not (needed and (bias := worst_bias(listed.shapes, partial(listed_outlook, setup), setup))):
        return found
    return replace(found, bias=float(bias.at(np.array(acceptance))))


def schedule_alike(
    networks: Sequence[Network], n_rows: int, setup: DeviceSetup, shots: int | None = None
) -> Schedule:
    """Give every row of the table or the pilot the same shots, in no memory."""
    options = setup.options
    require_count("The number of rows", n_rows, 1, MAX_ROWS)
    each = np.int64(shots or options.shots or DEFAULT_SHOTS)
    alike = np.broadcast_to(each, min(n_rows, options.sample or n_rows))
    return make_schedule(networks, alike, options, setup.profile)


def require_runnable(shapes: Sequence[Shape], setup: DeviceSetup) -> None:
    """Refuse circuits that are too wide to simulate on this computer."""
    if setup.profile.kind in ("local", "emulator"):
        for shape in reversed(shapes):  # The widest first.
            require_simulable(setup.template(shape), setup.profile)


def digest(*arrays: Array, after: JsonValue = None) -> str:
    """The SHA-256 of these numbers, `after` some JSON if given, the same on every machine."""
    found = sha256(b"" if after is None else json.dumps(after, sort_keys=True).encode())
    for array in arrays:
        found.update(np.ascontiguousarray(array, dtype="<f8").data)
    return found.hexdigest()


def pilot_rows(total: int, options: RunOptions) -> Array | slice:
    """The rows to run. A pilot draws the same ones each time, so that it can be resumed."""
    if options.sample is None or options.sample >= total:
        return slice(None)
    generator = np.random.default_rng(options.seed or 0)
    return np.sort(generator.choice(total, options.sample, replace=False))


def pilot_notes(total: int, options: RunOptions) -> list[str]:
    if options.sample is None or options.sample >= total:
        return []
    return [f"This is a pilot on {options.sample:,} of the {total:,} rows, drawn at random."]


def workload_of(
    schedule: Schedule,
    setup: DeviceSetup,
    notes: Sequence[str],
    schedule_for: Callable[[Outlooks], Schedule],
) -> Workload:
    """What predicting by `schedule` takes. `schedule_for` adapts its shots to other sites."""
    notes = [*notes, *schedule_notes(schedule, setup.options, setup.profile)]
    if setup.uses_sites:
        return site_workload(setup, lambda outlooks: schedule_for(outlooks).planned_rounds(), notes)
    planned = schedule.planned_rounds()
    if len(planned) > 1 and setup.profile.paid:
        notes.append(
            f"The {len(planned)} rounds cost less than planned only if a row has no surviving "
            "shot in one of them: it is then left out of the later ones."
        )
    rounds = [[d for each in round_.rows for d in setup.demands(*each)] for round_ in planned]
    rounds[0][:0] = setup.calibration_demands(setup.calibration(schedule.shapes, schedule.shots))
    return Workload(
        setup.profile, tuple(Round(tuple(r)) for r in rounds), len(rounds) > 1, tuple(notes)
    )


def schedule_notes(schedule: Schedule, options: RunOptions, profile: Profile) -> list[str]:
    """Say where the run differs from what was asked for."""
    notes, shapes = [], schedule.shapes
    asked = tally_shots(schedule.shots)[0][0]
    strata = {shape.strata for shape in shapes}
    setup = DeviceSetup(profile, options)
    least = setup.least_shots
    run = max(k * max(int(shots_per_circuit(asked, k, profile)), least) for k in strata)
    if asked < max(strata) * least and run > asked and least > 1:
        rule = f"{profile.name} takes" if least == profile.min_shots else "A site takes"
        notes.append(
            f"{rule} at least {least:,} shots a circuit, which raises {asked:,} shots for a row "
            f"to {run:,}."
        )
    elif run > asked and not (options.precision or setup.uses_sites):
        notes.append(f"{asked:,} shots become {run:,}, equal shares for {max(strata)} circuits.")
    if options.synthesis == "split" and 1 in strata:
        notes.append("Settings with X or Y on an index qubit cannot be split, and run as compact.")
    if not profile.noisy and (options.extrapolation or options.reference_rows):
        notes.append(f"{profile.name} has no noise to mitigate, so no circuit is added for that.")
    return notes


def noise_warnings(schedule: Schedule, setup: DeviceSetup) -> list[str]:
    fidelity = min(map(setup.fidelity, schedule.shapes))
    if fidelity >= LOW_FIDELITY:
        return []
    return [
        f"Only about {100 * fidelity:.2g}% of the shots of the deepest circuit will be free of "
        "errors, so expect wide error bars. One layer with the split synthesis suffers least."
    ]


def _require_reachable(
    shots: Array, options: RunOptions, name_rows: Callable[[Array], str]
) -> Array:
    if (beyond := np.flatnonzero(~(shots <= MAX_SHOTS))).size:
        raise InputError(
            f"A precision of {options.precision:g} takes more than the limit of {MAX_SHOTS:,} "
            f"shots for {name_rows(beyond)}. Ask for a larger standard error, or give shots."
        )
    return np.ceil(shots).astype(np.int64)
