"""Pauli sums, and their matrices in the form that the kernels read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError

_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?P<weight>(?:\d+\.?\d*|\.\d+)(?:E[+-]?\d+)?)?"
    r"(?P<factors>(?:\s*[*@]?\s*[IXYZ]\d{1,3})*)\s*",
    re.ASCII,
)
ENTRY = np.dtype([("observable", "i4"), ("row", "i2"), ("column", "i2"), ("weight", "f8")])


@dataclass(frozen=True)
class PauliSum:
    """Real weights on Pauli strings. Character `q` of a string acts on work qubit `q`."""

    terms: tuple[tuple[float, str], ...]

    @classmethod
    def parse(cls, text: str, n_qubits: int) -> "PauliSum":
        """Read a sum such as `0.5*Z0 Z1 - X2 + 0.1`, adding terms that repeat.

        >>> PauliSum.parse("0.5*Z0 Z1 - X2", 3).terms
        ((0.5, 'ZZI'), (-1.0, 'IIX'))
        """
        weights: dict[str, float] = {}
        rest = " ".join(text.upper().split())
        while rest or not weights:
            term = _TERM.match(rest)
            assert term is not None  # Every part of the pattern is optional.
            if not (term["weight"] or term["factors"]) or (weights and not term["sign"]):
                raise InputError(
                    f"Cannot read the observable {text!r} at {rest!r}. "
                    "Write a sum of Pauli terms, such as '0.5*Z0 Z1 - X2'."
                )
            string = _string(term["factors"], n_qubits)
            weight = float(term["sign"] + (term["weight"] or "1"))
            weights[string] = weights.get(string, 0.0) + weight
            rest = rest[term.end() :]
        observable = cls(tuple((weight, string) for string, weight in weights.items() if weight))
        if not 0 < observable.reach < np.inf or not isfinite(observable.offset):
            raise InputError(
                f"The observable {text!r} measures nothing. "
                "Give it a Pauli term with a finite, non-zero weight, such as 'Z0 Z1'."
            )
        return observable

    @property
    def offset(self) -> float:
        """The weight of the identity."""
        return sum(weight for weight, string in self.terms if not string.strip("I"))

    @property
    def reach(self) -> float:
        """A bound on how far an expectation value lies from `offset`."""
        return sum(abs(weight) for weight, string in self.terms if string.strip("I"))

    def __str__(self) -> str:
        return " ".join(
            " ".join([f"{weight:+}", *(f"{p}{q}" for q, p in enumerate(string) if p != "I")])
            for weight, string in self.terms
        )


def _string(factors: str, n_qubits: int) -> str:
    letters: dict[int, str] = {}
    for letter, number in re.findall(r"([IXYZ])(\d+)", factors):
        qubit = int(number)
        if qubit >= n_qubits:
            raise InputError(
                f"The observable names qubit {qubit}, but the work qubits are 0 to "
                f"{n_qubits - 1}. Change the observable or raise n_qubits."
            )
        if qubit in letters:
            raise InputError(
                f"The observable's term {factors.strip()!r} names qubit {qubit} twice. "
                "Give each qubit one letter, or put + between terms."
            )
        letters[qubit] = letter
    return "".join(letters.get(qubit, "I") for qubit in range(n_qubits))


def parity_string(subset: int, n_qubits: int) -> str:
    """`Z0·Z_S`, where bit `b` of `subset` says whether work qubit `1 + b` is in `S`."""
    return "Z" + "".join("IZ"[subset >> bit & 1] for bit in range(n_qubits - 1))


def sparse_entries(observables: Sequence[PauliSum], n_amplitudes: int) -> Array:
    """Each observable as a real symmetric matrix on a state's real, then imaginary, parts."""
    entries = []
    for number, observable in enumerate(observables):
        for weight, string in observable.terms:
            size = 2 ** len(string)
            flipped = sum(1 << qubit for qubit, p in enumerate(string) if p in "XY")
            signed = sum(1 << qubit for qubit, p in enumerate(string) if p in "YZ")
            for column in range(size):
                row = column ^ flipped
                value = weight * 1j ** string.count("Y") * (-1) ** (column & signed).bit_count()
                entries += [
                    (number, row, column, value.real),
                    (number, row + size, column + size, value.real),
                    (number, row + size, column, value.imag),
                    (number, row, column + size, -value.imag),
                ]
    return np.array([e for e in entries if e[3] and max(e[1:3]) < n_amplitudes], dtype=ENTRY)


def value_range(observable: PauliSum, n_amplitudes: int) -> tuple[float, float]:
    """The least and greatest expectation value, over real states if there is no imaginary part."""
    entries, matrix = sparse_entries([observable], n_amplitudes), np.zeros((n_amplitudes,) * 2)
    np.add.at(matrix, (entries["row"], entries["column"]), entries["weight"])
    low, *_, high = np.linalg.eigvalsh(matrix)
    return float(low), float(high)
