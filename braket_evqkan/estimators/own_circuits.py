"""A user's own Braket circuits, measured as a model's are: side by side, with true error bars."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import JsonValue, NonNegativeInt

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gate_family import GateFamily
from braket_evqkan.circuits.gates import Gate
from braket_evqkan.cost.estimate import CostEstimate, price_plan
from braket_evqkan.documents import Stored
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.options import RunKeywords, RunOptions, spelled_out
from braket_evqkan.paulis import PauliSum, group_paulis, strings_of, weights_of
from braket_evqkan.runs.chain import Chain, Predictor, Round, Setting, output_figures
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup, resolve

if TYPE_CHECKING:
    from braket.circuits import Circuit, Observable
    from braket.devices import Device

Inputs: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | Sequence[Mapping[str, float]]
Observables: TypeAlias = "str | Observable | Sequence[str | Observable]"
# Controls and exact values come from state vectors, and an emulator holds 12 qubits.
MAX_QUBITS = 12
# An observable names qubits by up to three digits.
LABELS = 1000
MAX_GATES = 5_000
MAX_CIRCUITS = 1_000_000
# Each row holds the covariance of all of them.
MAX_OBSERVABLES = 500
# Each family and setting has a survey of its own.
MAX_SETTINGS = 200
# A made-up row is one of the user's with each angle moved by about so many radians.
JITTER = 0.3


@spelled_out
def run_circuits(
    circuits: "Circuit | Sequence[Circuit]",
    observable: Observables,
    device: "str | Device" = RunOptions.device,
    shots: int | None = None,
    *,
    postselected: Sequence[int] = (),
    inputs: Inputs | None = None,
    record: PathLike | None = None,
    **keywords: Unpack[RunKeywords],
) -> RunResult:
    """Measure an observable on circuits of your own. The result has a row for each circuit.

    Args:
        circuits: Braket circuits of up to 12 qubits, or one circuit with free parameters. Those
            that differ only in their angles run side by side.
        observable: A Pauli sum on the circuits' qubits, such as "0.5*Z0 Z1 - X2", or one of
            Braket's observables. A list of them share their shots, and the result's arrays are
            then [circuit, observable].
        device, shots, record: As for a model's `run`.
        postselected: The qubits that must read 0 for a shot to count.
        inputs: The values of the free parameters: a DataFrame, a list with a dict for each row,
            or a dict of arrays.

    >>> from braket.circuits import Circuit
    >>> run_circuits([Circuit().ry(0, angle) for angle in (0, np.pi / 3)], "Z0").values.round(9)
    array([1. , 0.5])
    """
    setup, payment = resolve(keywords, device=device, shots=shots)
    return predict(_experiment(circuits, observable, postselected, inputs, setup), payment, record)


@spelled_out
def estimate_circuits_cost(
    circuits: "Circuit | Sequence[Circuit]",
    observable: Observables,
    device: str,
    shots: int | None = None,
    *,
    postselected: Sequence[int] = (),
    inputs: Inputs | None = None,
    **keywords: Unpack[RunKeywords],
) -> CostEstimate:
    """Price what `run_circuits` does with these arguments, offline and without credentials.

    Args:
        circuits, observable, device, shots, postselected, inputs: As for `run_circuits`.
    """
    setup, payment = resolve(keywords, device=device, shots=shots)
    return price_plan(_experiment(circuits, observable, postselected, inputs, setup).plan, payment)


def _experiment(
    circuits: "Circuit | Sequence[Circuit]",
    observable: Observables,
    postselected: Sequence[int],
    inputs: Inputs | None,
    setup: DeviceSetup,
) -> PredictionExperiment:
    batches, members = _read(circuits, inputs)
    qubits = sorted({qubit for batch in batches for qubit in batch.qubits})
    is_list = isinstance(observable, list | tuple | np.ndarray)
    asked = [*observable] if is_list else [observable]
    require_count("The number of observables", len(asked), 1, MAX_OBSERVABLES)
    listed = postselected if np.iterable(postselected) else [postselected]
    ancillae = sorted({require_count("A postselected qubit", q, 0, LABELS - 1) for q in listed})
    sums = [PauliSum.parse(_as_text(each, qubits), LABELS) for each in asked]
    strings = [*dict.fromkeys(strings_of(sums))]
    read = {q for string in strings for q, letter in enumerate(string) if letter != "I"}
    if unknown := read.union(ancillae).difference(qubits):
        raise InputError(
            f"No circuit has qubit {min(unknown)}: they use {qubits}. Correct the number."
        )
    if both := read.intersection(ancillae):
        raise InputError(
            f"Qubit {min(both)} is both postselected and in the observable. Choose one."
        )
    for batch in batches:
        require_count("A circuit's qubits", len(read.union(batch.qubits, ancillae)), 1, MAX_QUBITS)
        require_count("A circuit's gates", batch.n_gates, 0, MAX_GATES)
    require_count(
        "Kinds of circuit times settings",
        len(batches) * len(group_paulis(strings)),
        1,
        MAX_SETTINGS,
    )
    x = np.zeros((sum(map(len, batches)), 1 + max(batch.angles.shape[1] for batch in batches)))
    for number, (batch, rows) in enumerate(zip(batches, members, strict=True)):
        x[rows, : 1 + batch.angles.shape[1]] = np.insert(batch.angles, 0, number, axis=1)
    texts = tuple(map(str, sums))
    outlines = CircuitOutlines.of(batches, texts if is_list else texts[0], ancillae)
    return PredictionExperiment.of(OwnCircuits(outlines, x), Rows.of(x), setup)


def _as_text(observable: object, qubits: Sequence[int]) -> str:
    """One of Braket's observables that names no qubits must cover all `qubits`, in their order."""
    from braket.circuits import Observable

    if isinstance(observable, str):
        return observable
    if not isinstance(observable, Observable):
        raise InputError(
            f'Write the observable as text, such as "Z0 X1", or give one of Braket\'s, not '
            f"{observable!r}."
        )
    if isinstance(observable, Observable.Sum):
        return " ".join(_as_text(each, qubits) for each in observable.summands)
    if len(targets := [*(observable.targets or qubits)]) != observable.qubit_count:
        raise InputError(
            f"The observable {observable.name} does not say which of the qubits {qubits} it acts "
            "on. Give it targets, as in observables.Z(0) @ observables.X(2)."
        )
    is_product = isinstance(observable, Observable.TensorProduct)
    terms = [(observable.coefficient if is_product else 1.0, "")]
    for factor in observable.factors if is_product else [observable]:
        own = PauliSum.of_matrix(factor.to_matrix()).terms
        terms = [(a * b, first + second) for a, first in terms for b, second in own]
    return " ".join(
        " ".join([f"{weight:+}", *(f"{p}{int(q)}" for p, q in zip(string, targets, strict=True))])
        for weight, string in terms
    )


def _read(
    circuits: "Circuit | Sequence[Circuit]", inputs: Inputs | None
) -> tuple[list[CircuitBatch], list[Sequence[int]]]:
    """A batch for each kind of circuit, and the numbers of its rows."""
    from braket.circuits import Circuit

    listed = list(circuits) if isinstance(circuits, Sequence) else [circuits]
    if not listed or not all(isinstance(each, Circuit) for each in listed):
        raise InputError("circuits must be a Braket Circuit, or a list of one or more.")
    require_count("The number of circuits", len(listed), 1, MAX_CIRCUITS)
    if inputs is not None and len(listed) > 1:
        raise InputError("inputs are for one circuit with free parameters, not for a list.")
    values = None if inputs is None else _input_table(inputs)
    # What is measured follows from the observable, whatever the circuits themselves ask for.
    batches = [CircuitBatch.from_braket(Circuit(each.instructions), values) for each in listed]
    if any(batch.verbatim for batch in batches):
        raise InputError("The run chooses the qubits, so it takes no verbatim box. Leave that out.")
    if values is not None:
        return batches, [range(len(values))]
    kinds: dict[Hashable, list[int]] = defaultdict(list)
    batches = [replace(batch, measured_qubits=batch.qubits) for batch in batches]
    for row, batch in enumerate(batches):
        kinds[batch.outline].append(row)
    stacked = [CircuitBatch.stack([batches[k] for k in rows]) for rows in kinds.values()]
    return stacked, [*kinds.values()]


def _input_table(inputs: Inputs) -> pd.DataFrame:
    try:
        one_row = isinstance(inputs, Mapping) and not any(map(np.ndim, inputs.values()))
        table = pd.DataFrame([inputs] if one_row else inputs).rename(columns=str)
        if np.iscomplexobj(table):  # Casting would drop the imaginary parts.
            raise ValueError("some are complex")
        table = table.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read inputs ({error}). Give real numbers, as a DataFrame, a list with a dict "
            "for each row, or a dict of arrays of one length."
        ) from error
    require_count("The number of rows of inputs", len(table), 1, MAX_CIRCUITS)
    return table


class CircuitOutlines(Stored):
    """Each kind of circuit as its gates' names, qubits and angles, with None where one varies."""

    kinds: list[list[tuple[str, tuple[NonNegativeInt, ...], tuple[float | None, ...]]]]
    observable: str | tuple[str, ...]
    postselected: tuple[NonNegativeInt, ...]

    @classmethod
    def of(
        cls,
        batches: Sequence[CircuitBatch],
        observable: str | tuple[str, ...],
        postselected: Sequence[int],
    ) -> Self:
        kinds = [
            [
                (name, qubits, tuple(None if isinstance(a, np.ndarray) else a for a in angles))
                for name, qubits, angles in b.gates
            ]
            for b in batches
        ]
        return cls(kinds=kinds, observable=observable, postselected=tuple(postselected))


class OwnCircuits(Chain, Predictor):
    """One round. A row of `x` is the number of its kind, and then the angles that vary."""

    KIND = "circuits"

    def __init__(self, outlines: CircuitOutlines, x: Array) -> None:
        self._outlines, self._x = outlines, x

    @property
    def chains(self) -> list[Self]:
        return [self]

    def stored(self) -> dict[str, JsonValue]:
        return self._outlines.model_dump(mode="json")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._outlines.model_dump_json().encode()).hexdigest()

    @property
    def row_size(self) -> int:
        states = max(4 * 2**each.family.width for each in self._round.settings)
        return self._x.shape[1] + states + len(self._sums) ** 2 - 1

    @cached_property
    def _sums(self) -> tuple[PauliSum, ...]:
        return tuple(PauliSum.parse(text, LABELS) for text in np.ravel(self._outlines.observable))

    @cached_property
    def extremes(self) -> list[tuple[float, float]]:
        return [each.extremes for each in self._sums]

    def rounds(self, shots: Array, setup: DeviceSetup) -> tuple[Round, ...]:
        return (self._round,)

    @cached_property
    def _round(self) -> Round:
        outlines, sums, settings = self._outlines, self._sums, []
        for number, kind in enumerate(outlines.kinds):
            if not len(rows := self._x[self._x[:, 0] == number, 1:]):
                continue
            gates = (
                Gate(n, q, tuple(np.zeros(1) if a is None else a for a in angles))
                for n, q, angles in kind
            )
            typical = CircuitBatch(tuple(gates), ()).with_angles(rows[:: len(rows) // 256 + 1])
            for strings in group_paulis(strings_of(sums)).values():
                family = GateFamily(
                    f"circuits-{number + 1}", typical, strings, outlines.postselected
                )
                settings.append(Setting(family, family.paulis, weights_of(sums, strings), number))
        return Round(tuple(settings), np.array([each.offset for each in sums], float))

    def angles(self, number: int, features: Array, earlier: Sequence[Array]) -> tuple[Array, ...]:
        return (features[:, 1:],)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        values, acceptance = np.tile(self._round.constant, (len(x), 1)), np.ones(len(x))
        for setting in self._round.settings:
            family, rows = cast(GateFamily, setting.family), setting.applies(x)
            means = family.means(family.circuits(x[rows, 1:]))
            acceptance[rows] = means[:, 0]
            values[rows] += (
                means[:, 1:]
                / np.where(means[:, :1] > 1e-12, means[:, :1], np.nan)
                @ setting.weights
            )
        return values, acceptance

    def _figures(self, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
        # Where only noise can pass postselection, what was measured means nothing.
        never, figures = np.isnan(exact).any(axis=1, keepdims=True), output_figures(exact, estimate)
        columns = 0 if isinstance(self._outlines.observable, str) else slice(None)
        return {name: np.where(never, np.nan, each)[:, columns] for name, each in figures.items()}

    def _result(self, x: Array, fields: dict[str, Any]) -> RunResult:
        result = RunResult(names=[str(number) for number in range(len(self._sums))], **fields)
        if never := np.count_nonzero(np.isnan(result.exact).reshape(len(x), -1).any(axis=1)):
            result.notes.append(
                f"The postselected qubits are never all 0 in {never:,} of {len(x):,} circuits, so "
                "those have no value. They are in lost_rows."
            )
        return result

    def made_up(self, count: int, generator: np.random.Generator) -> Array:
        x = self._x[generator.integers(len(self._x), size=count)]
        x[:, 1:] += generator.normal(0, JITTER, x[:, 1:].shape)
        return x
