"""What the code that learns hands to the code that measures: chains, and what predicts by them.

A circuit's angles may depend on what an earlier circuit gave. So a row goes through a chain of
rounds, each of which measures the features of the next, and the last the outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup

# About 16 MB for the largest array of a chunk.
CHUNK_NUMBERS = 2**21
MAX_CHUNK_ROWS = 4096
CANDIDATE_ROWS = 1024
# Reference outputs closer together than this cannot show a slope.
MIN_REFERENCE_SPREAD = 0.05


@dataclass(frozen=True, eq=False)
class Setting:
    """Pauli strings that are read from the same shots of one family.

    `weights[string, quantity]` make the round's quantities of them. With `only`, it is measured
    for the rows whose first number is that one.
    """

    family: Family
    paulis: tuple[str, ...]
    weights: Array
    only: int | None = None

    def applies(self, x: Array) -> Array | slice:
        return slice(None) if self.only is None else x[:, 0] == self.only


class Round(NamedTuple):
    """Its quantities are `constant`, plus what each setting gives."""

    settings: tuple[Setting, ...]
    constant: Array


class Chain(ABC):
    """One network or ansatz with its parameters. Rows `x` are `[row, number]`."""

    @property
    @abstractmethod
    def row_size(self) -> int:
        """About how many numbers measuring one row holds in memory."""

    @property
    @abstractmethod
    def extremes(self) -> Sequence[tuple[float, float]]:
        """The least and the greatest value that each output's observable can give."""

    @abstractmethod
    def rounds(self, shots: Array, setup: DeviceSetup) -> tuple[Round, ...]:
        """What to measure on that device, for rows of `shots` [row]."""

    @abstractmethod
    def angles(self, number: int, features: Array, earlier: Sequence[Array]) -> tuple[Array, ...]:
        """The angles of round `number`, from its features and the `earlier` round's angles.

        The first round's features are the rows, and it has no earlier angles.
        """

    @abstractmethod
    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Exact outputs [row, output], and acceptance [row]."""

    @abstractmethod
    def made_up(self, count: int, generator: np.random.Generator) -> Array:
        """Random rows that are like a user's."""

    def fed_forward(self, x: Array, features: Sequence[Estimate]) -> Array:
        """The covariance that the noise of all rounds but the last gives the outputs."""
        raise NotImplementedError


def evaluate_all(chains: Sequence[Chain], x: Array) -> tuple[Array, Array]:
    """Return all chains' exact outputs [row, output], and their lowest acceptance [row]."""
    outputs, acceptance = zip(*(chain.evaluate(x) for chain in chains), strict=True)
    return np.hstack(outputs), np.minimum.reduce(acceptance)


def chunks(chains: Sequence[Chain], rows: int, most: int = MAX_CHUNK_ROWS) -> Iterator[slice]:
    """Cut rows into slices of at most `most`, and small enough to bound the memory."""
    step = max(1, min(most, CHUNK_NUMBERS // sum(chain.row_size for chain in chains)))
    return (slice(start, start + step) for start in range(0, rows, step))


def reference_rows(chains: Sequence[Chain], count: int) -> Array:
    """Make up rows with good acceptance whose exact outputs lie evenly over their range."""
    candidates, outputs = made_up_rows(chains, CANDIDATE_ROWS, seed=0)
    widest = outputs[:, np.ptp(outputs, axis=0).argmax()]
    if np.ptp(widest) < MIN_REFERENCE_SPREAD:
        raise InputError(
            "This model's output hardly varies, so reference rows cannot recalibrate it. "
            "Leave reference_rows out."
        )
    wanted = np.linspace(widest.min(), widest.max(), count)
    return candidates[np.abs(widest - wanted[:, None]).argmin(axis=1)]


def made_up_rows(chains: Sequence[Chain], count: int, seed: int) -> tuple[Array, Array]:
    """Random rows, less the quarter with the lowest acceptance, and their exact outputs."""
    candidates = chains[0].made_up(count, np.random.default_rng(seed))
    outputs, acceptance = evaluate_all(chains, candidates)
    good = acceptance >= np.quantile(acceptance, 0.25) - 1e-9
    return candidates[good], outputs[good]


def output_figures(exact: Array, estimate: Estimate | None) -> dict[str, Array]:
    """The fields of a result whose predictions are the outputs [row, output] as they are."""
    if not estimate:
        return {"values": exact, "raw": exact, "stderr": 0 * abs(exact), "exact": exact}
    return {
        "values": estimate.values,
        "raw": estimate.raw,
        "stderr": estimate.stderr,
        "exact": exact,
    }


class Predictor(ABC):
    """Unless a subclass says otherwise, its predictions are its one output as it is."""

    KIND: ClassVar[str]

    @property
    @abstractmethod
    def chains(self) -> Sequence[Chain]: ...

    @abstractmethod
    def stored(self) -> dict[str, JsonValue]:
        """All that a record needs to make it again."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The SHA-256 of everything that its predictions depend on."""

    @property
    def deciding_quantile(self) -> float:
        """The rows whose bias decides whether a precision is within reach."""
        return 0.5

    def excess(self, precision: float, estimate: Estimate) -> Array:
        """Each row's variance over that which `precision` allows, for its worst output."""
        return (estimate.stderr / precision).max(axis=1) ** 2

    def own_error(self) -> str:
        """A few sentences on the error that `stderr` leaves out."""
        return ""

    def collect(
        self, rows: Rows, device: str, parts: Iterable[tuple[slice, Estimate | None]]
    ) -> RunResult:
        """Gather the estimates of consecutive parts of the rows; None stands for exact outputs."""
        figures: dict[str, Any] = {}
        for part, estimate in parts:
            exact, acceptance = evaluate_all(self.chains, rows.x[part])
            kept = shots = np.zeros(len(exact), dtype=int)
            if estimate:
                kept, shots = np.rint([estimate.kept, estimate.shots]).astype(int)
                acceptance = estimate.kept / np.maximum(estimate.shots, 1)
            counted = {"acceptance": acceptance, "kept": kept, "shots": shots}
            for name, figure in (self._held(exact, estimate) | counted).items():
                if name not in figures:
                    figures[name] = np.empty((len(rows.x), *figure.shape[1:]), figure.dtype)
                figures[name][part] = figure
        about: dict[str, Any] = {
            "lower": np.full(figures["stderr"].shape, np.nan),
            "upper": np.full(figures["stderr"].shape, np.nan),
            "outside_range": rows.outside_range,
            "substituted": rows.substituted,
            "failed": np.zeros(len(rows.x), bool),
            "rows": rows.positions,
            "pilot_labels": rows.labels if len(rows.x) < rows.total else None,
            "device": device,
            "notes": [],
        }
        return self._result(rows.x, figures | about)

    def _held(self, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
        """The figures, with every output held within what its observable can give."""
        with np.errstate(over="ignore", invalid="ignore"):  # A correction can give any number.
            figures = self._figures(exact, estimate)
        unclipped = figures.get("probabilities", figures.get("values"))
        if estimate:
            low, high = np.transpose([each for chain in self.chains for each in chain.extremes])
            if ((estimate.values < low) | (estimate.values > high)).any():
                held = replace(estimate, values=estimate.values.clip(low, high))
                figures = self._figures(exact, held)
        return figures | {"unclipped": np.asarray(unclipped)}

    def _figures(self, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
        """The fields of the result that follow from some rows' outputs."""
        return {name: each[:, 0] for name, each in output_figures(exact, estimate).items()}

    def _result(self, x: Array, fields: dict[str, Any]) -> RunResult:
        return RunResult(names=["y"], **fields)
