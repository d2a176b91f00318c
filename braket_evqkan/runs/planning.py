"""The plan of a run: its circuits and shots by arithmetic, and everything that can be refused."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.cost.batching import Plan, Round
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.network import Network, PauliSum, TrainedNetwork
from braket_evqkan.network.architecture import MAX_QUBITS, MIN_QUBITS
from braket_evqkan.network.observables import parity_string
from braket_evqkan.network.splines import ORDER
from braket_evqkan.runs.circuit_meter import Bench
from braket_evqkan.runs.options import DEFAULT_SHOTS, MAX_SHOTS, RunOptions
from braket_evqkan.runs.precision import ENOUGH_KEPT, Excess, forecast_shots
from braket_evqkan.runs.schedule import (
    Schedule,
    make_schedule,
    noise_scales,
    shots_per_circuit,
    tally_shots,
)

MAX_ROWS = 10**9
# What a default fit aims for, and so what is assumed of a model that is not there yet.
ASSUMED_ACCEPTANCE = 0.6
LOW_FIDELITY = 0.5


def plan_run(
    networks: Sequence[TrainedNetwork], rows: int | Array, options: RunOptions, profile: Profile
) -> Plan:
    """Plan a run of `rows`: their number, or for `precision` (of the outputs) their features."""
    total = rows if isinstance(rows, int) else len(rows)
    if not isinstance(rows, int):
        rows = rows[pilot_rows(total, options)]
    schedule = schedule_run(networks, rows, options, profile)
    return plan_schedule(schedule, options, profile, pilot_notes(total, options))


def plan_sizes(
    rows: int,
    options: RunOptions,
    profile: Profile,
    *,
    n_qubits: int = 3,
    n_layers: int = 1,
    preset: str = "default",
    n_features: int = 4,
    n_outputs: int = 1,
    acceptance: float = ASSUMED_ACCEPTANCE,
) -> Plan:
    """Plan a run with no model. Only `precision` depends on the assumed `acceptance`."""
    networks = sized_networks(n_qubits, n_layers, preset, n_features, n_outputs)
    notes, shots = pilot_notes(rows, options), options.shots or DEFAULT_SHOTS
    if options.precision:
        if not 0 < acceptance <= 1:
            raise InputError(f"acceptance must be above 0 and at most 1, not {acceptance!r}.")
        gain = sum(w**2 for w in extrapolation_weights(noise_scales(options, profile)))
        needed = max(gain / options.precision / options.precision, ENOUGH_KEPT) / acceptance
        shots = _require_reachable(np.array([needed]), options, lambda rows: "a row")[0]
        notes.append(
            f"With no model, precision is that of an output near 0 on the scale of -1 to 1, at "
            f"acceptance {acceptance:g}, before device noise and the noise of earlier layers."
        )
    schedule = make_schedule(networks, _alike(shots, rows, options), options, profile)
    return plan_schedule(schedule, options, profile, notes)


def sized_networks(
    n_qubits: int, n_layers: int, preset: str, n_features: int, n_outputs: int
) -> list[Network]:
    """Return untrained networks whose circuits are those of any model with these sizes."""
    k = 2 ** (require_count("n_qubits", n_qubits, MIN_QUBITS, MAX_QUBITS) - 1)
    paper = require_choice("preset", preset, ("default", "paper")) == "paper"
    start, activation = ("ry_rx", "acos") if paper else ("uniform", "linear")
    left = range(require_count("n_outputs", n_outputs, 1, 10_000), 0, -k)
    strings = [PauliSum(((1.0, parity_string((s + 1) % k, n_qubits)),)) for s in range(k)]
    return [
        Network(n_qubits, n_layers, n_features, ORDER, start, activation, "dense", (*strings[:n],))
        for n in left
    ]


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


def schedule_run(
    networks: Sequence[TrainedNetwork],
    rows: int | Array,
    options: RunOptions,
    profile: Profile,
    excess: Excess | None = None,
    name_rows: Callable[[Array], str] = lambda rows: f"{len(rows):,} of the rows",
) -> Schedule:
    """Choose every row's shots and every round's settings."""
    shapes = [trained.network for trained in networks]
    total = rows if isinstance(rows, int) else len(rows)
    if (precision := options.precision) is None:
        shots = _alike(options.shots or DEFAULT_SHOTS, total, options)
        return make_schedule(shapes, shots, options, profile)
    if isinstance(rows, int):
        raise InputError("precision chooses shots from the rows themselves. Pass the rows.")

    def output_excess(estimate: Estimate) -> Array:
        return (estimate.stderr.max(axis=1) / precision) ** 2

    # The synthesis depends on the shots, and the shots a little on the synthesis.
    schedule = make_schedule(shapes, _alike(MAX_SHOTS, total, options), options, profile)
    for _ in range(2):
        bench, assumed = Bench(profile, options), schedule.networks
        with np.errstate(over="ignore", invalid="ignore"):
            needed = forecast_shots(networks, rows, schedule, bench, excess or output_excess)
        shots = _require_reachable(needed, options, name_rows)
        schedule = make_schedule(shapes, shots, options, profile)
        if schedule.networks == assumed:
            break
    return Schedule(assumed, shots, schedule.reference_rows)


def plan_schedule(
    schedule: Schedule, options: RunOptions, profile: Profile, notes: Sequence[str] = ()
) -> Plan:
    """List what each round will request, checking every kind of circuit against the device."""
    bench = Bench(profile, options)
    groups = [(schedule.shots, "prediction")]
    if schedule.reference_rows:
        groups.append((schedule.reference_shots, "mitigation"))
    rounds = [
        [
            demand
            for shots, purpose in groups
            for settings in layer
            for setting in settings
            for demand in bench.demands(setting.shape, shots, purpose)
        ]
        for layer in zip_longest(*schedule.networks, fillvalue=())
    ]
    rounds[0][:0] = bench.calibration_demands(bench.calibration(schedule.shapes, schedule.shots))
    notes = [*notes, *schedule_notes(schedule, options, profile), *noise_warnings(schedule, bench)]
    if len(rounds) > 1 and profile.paid:
        notes.append(
            f"The {len(rounds)} rounds cost less than planned only if a row has no surviving "
            "shot in one of them: it is then left out of the later ones."
        )
    return Plan(profile, tuple(Round(tuple(r)) for r in rounds), len(rounds) > 1, tuple(notes))


def schedule_notes(schedule: Schedule, options: RunOptions, profile: Profile) -> list[str]:
    """Say where the run differs from what was asked for."""
    notes, shapes = [], schedule.shapes
    asked = tally_shots(schedule.shots)[0][0]
    strata = {shape.strata for shape in shapes}
    run = max(k * shots_per_circuit(asked, k, profile) for k in strata)
    if asked < max(strata) * profile.min_shots and run > asked and profile.min_shots > 1:
        notes.append(
            f"{profile.name} takes at least {profile.min_shots:,} shots a circuit, which raises "
            f"{asked:,} shots for a row to {run:,}."
        )
    elif run > asked and not options.precision:
        notes.append(f"{asked:,} shots become {run:,}, equal shares for {max(strata)} circuits.")
    if options.synthesis == "split" and 1 in strata:
        notes.append("Settings with X or Y on an index qubit cannot be split, and run as compact.")
    if not profile.noisy and (options.extrapolation or options.reference_rows):
        notes.append(f"{profile.name} has no noise to mitigate, so no circuit is added for that.")
    return notes


def noise_warnings(schedule: Schedule, bench: Bench) -> list[str]:
    fidelity = min(map(bench.fidelity, schedule.shapes))
    if fidelity >= LOW_FIDELITY:
        return []
    return [
        f"Only about {100 * fidelity:.2g}% of the shots of the deepest circuit will be free of "
        "errors, and error bars do not cover the bias from the others. One layer with the split "
        "synthesis suffers least."
    ]


def _alike(shots: int, total: int, options: RunOptions) -> Array:
    """The same shots for every row of the table or the pilot, in no memory."""
    require_count("The number of rows", total, 1, MAX_ROWS)
    return np.broadcast_to(np.int64(shots), min(total, options.sample or total))


def _require_reachable(
    shots: Array, options: RunOptions, name_rows: Callable[[Array], str]
) -> Array:
    if (beyond := np.flatnonzero(~(shots <= MAX_SHOTS))).size:
        raise InputError(
            f"A precision of {options.precision:g} takes more than the limit of {MAX_SHOTS:,} "
            f"shots for {name_rows(beyond)}. Ask for a larger standard error, or give shots."
        )
    return np.ceil(shots).astype(np.int64)
