"""The outcomes of a batch of circuits, in one form for every device."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt
from scipy.sparse import csr_array

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Stored
from braket_evqkan.errors import InputError

# Up to this many qubits, a place for every outcome is shorter in a file than naming those seen.
MAX_LISTED_QUBITS = 6

Padding = Callable[[str, int, str], str]

# Shares with one decimal are so by chance, and single precision holds no more than six.
_DECIMALS = range(2, 7)
_FLOAT_ERROR = 1e-9


@dataclass(frozen=True, eq=False)
class Counts:
    """`table[circuit, k]` shots read the bits `outcomes[k]`, one for each measured qubit.

    The table is an array, or a sparse one where most outcomes never occur in most circuits.
    Its entries are fractions where a device reports only probabilities.

    >>> counts = Counts.from_dicts([4, 2], [{"01": 3, "11": 1}, {"00": 5}])
    >>> counts.shots.tolist(), counts.to_dicts()
    ([4, 5], [{'01': 3, '11': 1}, {'00': 5}])
    """

    measured_qubits: tuple[int, ...]
    outcomes: Array
    table: Any

    def __len__(self) -> int:
        return int(self.table.shape[0])

    @property
    def shots(self) -> Array:
        """The shots of each circuit."""
        return self.table @ np.ones(len(self.outcomes), dtype=int)

    def take(self, circuits: Array) -> "Counts":
        return Counts(self.measured_qubits, self.outcomes, self.table[np.flatnonzero(circuits)])

    def bits(self, qubits: Iterable[int]) -> Array:
        """Return what `qubits` read in each outcome, as [outcome, qubit]."""
        qubits = list(qubits)
        if missing := [qubit for qubit in qubits if qubit not in self.measured_qubits]:
            raise InputError(
                f"Qubit {missing[0]} was not measured: the result holds qubits "
                f"{list(self.measured_qubits)}. Measure it explicitly, as Braket leaves out a "
                "qubit that has no gate."
            )
        return self.outcomes[:, [self.measured_qubits.index(qubit) for qubit in qubits]]

    @classmethod
    def from_dicts(
        cls, measured_qubits: Iterable[int], dicts: Sequence[Mapping[str, float]]
    ) -> "Counts":
        """Read one `{"010": 12, ...}` for each circuit; character k is `measured_qubits[k]`."""
        qubits = tuple(map(int, measured_qubits))
        if len(set(qubits)) < len(qubits):
            raise InputError(f"Measure each qubit once, not as in {list(qubits)}.")
        keys = sorted({key for counts in dicts for key in counts}, key=str)
        for key in keys:
            if not isinstance(key, str) or len(key) != len(qubits) or key.strip("01"):
                raise InputError(
                    f"The outcome {key!r} is not a string of {len(qubits)} bits, one for each of "
                    f"the measured qubits {list(qubits)}."
                )
        column = {key: number for number, key in enumerate(keys)}
        shots = np.array([count for counts in dicts for count in counts.values()])
        if shots.dtype.kind not in "iuf" or not (np.isfinite(shots) & (shots >= 0)).all():
            raise InputError("Counts must be numbers of shots, none of them negative.")
        table = csr_array(
            (
                shots,
                np.array([column[key] for counts in dicts for key in counts], dtype=int),
                np.cumsum([0, *map(len, dicts)]),
            ),
            shape=(len(dicts), len(keys)),
        )
        table.sort_indices()  # Sums then round alike, in whatever order the outcomes were listed.
        characters = np.frombuffer("".join(keys).encode(), dtype=np.uint8)
        return cls(qubits, characters.reshape(len(keys), len(qubits)) - ord("0"), table)

    @classmethod
    def from_table(cls, measured_qubits: Sequence[int], table: Any) -> "Counts":
        """Read [circuit, 2**qubits] shots; `measured_qubits[0]` is the most significant bit."""
        seen = np.flatnonzero(table.sum(axis=0))
        outcomes = seen[:, None] >> np.arange(len(measured_qubits))[::-1] & 1
        return cls(tuple(measured_qubits), outcomes.astype(np.uint8), table[:, seen])

    @classmethod
    def from_result(cls, result: Any, shots: int | None = None) -> "Counts":
        """Read a Braket task's result, or one entry of a program set's, as one circuit.

        An entry that holds only probabilities does not say how many `shots` they came from.
        """
        if getattr(result, "measurement_probabilities", None):
            counts, probabilities = result.measurement_counts, result.measurement_probabilities
            counted, shots = result.measurements_copied_from_device, result.task_metadata.shots
        elif getattr(result, "probabilities", None):
            counts, probabilities = result.counts, result.probabilities
            counted, shots = result.measurements_from_device, shots or sum(counts.values())
        else:
            raise InputError(
                f"This {type(result).__name__} holds no shots. Pass the result of a task that "
                "completed with shots above 0, or an entry [program][executable] of a set's result."
            )
        if not counted:
            # The SDK's own counts drop every outcome below half a shot.
            found = shots_from_shares(np.fromiter(probabilities.values(), float), shots)
            counts = dict(zip(probabilities, found.tolist(), strict=True))
        return cls.from_dicts(result.measured_qubits, [counts])

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one `{"010": 12, ...}` for each circuit."""
        keys = [bits.tobytes().decode() for bits in self.outcomes.astype(np.uint8) + ord("0")]
        table = csr_array(self.table)
        pairs = [
            (keys[column], count)
            for column, count in zip(table.indices.tolist(), table.data.tolist(), strict=True)
        ]
        return [dict(pairs[start:stop]) for start, stop in pairwise(table.indptr.tolist())]


class StoredCounts(Stored):
    """For each circuit, the shots of every outcome in binary order, or the shots by their bits.

    Bit k from the left is `measured_qubits[k]`.
    """

    measured_qubits: tuple[NonNegativeInt, ...]
    counts: list[list[int | float]] | list[dict[str, int | float]]

    @classmethod
    def of(cls, counts: Counts) -> Self:
        if (width := len(counts.measured_qubits)) > MAX_LISTED_QUBITS:
            return cls.model_construct(
                measured_qubits=counts.measured_qubits, counts=counts.to_dicts()
            )
        numbers = counts.outcomes @ 2 ** np.arange(width)[::-1]
        listed = (counts.table @ np.eye(2**width, dtype=int)[numbers]).tolist()
        return cls.model_construct(measured_qubits=counts.measured_qubits, counts=listed)

    def unpack(self) -> Counts:
        def by_bits(shots: Sequence[float]) -> dict[str, float]:
            return {f"{k:0{len(self.measured_qubits)}b}": n for k, n in enumerate(shots) if n}

        dicts = [by_bits(each) if isinstance(each, list) else each for each in self.counts]
        return Counts.from_dicts(self.measured_qubits, dicts)


class MissingOutcomes(InputError):
    """A histogram falls short of its shots by more than rounding explains."""


def shots_from_shares(shares: Array, shots: int) -> Array:
    """Return how many of `shots` read each outcome, given `shares` that may have been rounded.

    The counts are exact where the decimals allow only one answer. Otherwise they are fractions
    that sum to `shots`, each within the rounding of its share.

    >>> shots_from_shares(np.array([0.333, 0.333, 0.333]), 300).tolist()
    [100, 100, 100]

    Raises:
        MissingOutcomes: Some outcomes were left out, so that the rest would give a biased value.
        InputError: The shares are not those of any histogram.
    """
    if not (np.isfinite(shares) & (shares >= 0)).all():
        raise InputError("The probabilities are not all numbers from 0 to 1.")
    decimals = next((d for d in _DECIMALS if (shares.round(d) == shares).all()), _DECIMALS[-1])
    counts, step = shares * shots, shots / 10**decimals
    whole = counts.round().astype(int)
    keeps_all = ((whole > 0) == (shares > 0)).all()
    if whole.sum() == shots and keeps_all and (abs(counts - whole) <= step).all():
        return whole

    low, high = (counts - step / 2).clip(0), counts + step / 2
    most = np.floor(high + _FLOAT_ERROR)
    # An outcome that is listed was read, even if its share was rounded to 0.
    fewest = np.maximum(np.ceil(low - _FLOAT_ERROR), most > 0)
    # Debiasing averages several variants, so its shares need not stand for whole shots.
    if (fewest <= most).all() and fewest.sum() <= shots:
        low, high = fewest, most
    fault = f"The probabilities sum to {shares.sum():.6g}, not 1"
    if high.sum() < shots - 0.5:
        raise MissingOutcomes(f"{fault}, so outcomes are missing.")
    if low.sum() > shots + 0.5:
        raise InputError(f"{fault}.")
    part = np.interp(shots, [low.sum(), high.sum()], [0, 1])
    counts = (low + part * (high - low)).round(6)
    return counts.astype(int) if (counts % 1 == 0).all() else counts


def key_padding(keys: Collection[str]) -> Padding | None:
    """Return how to put back the zeros that short keys have lost, or None if they lost others.

    Zeros are cut from one end, up to a 1 or down to some least width, so the keys show which end
    it was. Where both fit, it is the right-hand end: IonQ numbers outcomes with the last qubit as
    the highest digit, and a number is written without its leading zeros.

    >>> key_padding(["1", "011"])("1", 3, "0"), key_padding(["1", "110"])("1", 3, "0")
    ('100', '001')
    """
    shortest = min(map(len, keys), default=0)
    with_a_one = [key for key in keys if "1" in key]
    longer = [key for key in keys if len(key) > shortest]
    for telling in filter(None, [with_a_one, longer]):
        if all(key.endswith("1") for key in telling):
            return str.ljust
        if all(key.startswith("1") for key in telling):
            return str.rjust
    return None if with_a_one else str.ljust
