"""What is to be measured for each row, as the code that learns hands it to the code that measures.

A circuit's angles may depend on what an earlier circuit gave. So a row goes through a chain of
rounds, each of which measures the features of the next, and the last the outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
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
