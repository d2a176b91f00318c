"""Pauli sums, and which of their strings can share their shots."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import isfinite

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_count

_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?P<weight>(?:\d+\.?\d*|\.\d+)(?:E[+-]?\d+)?)?"
    r"(?P<factors>(?:\s*[*@]?\s*[IXYZ]\d{1,3})*)\s*",
    re.ASCII,
)

_MATRICES = dict(
    zip(
        "IXYZ",
        np.array([np.eye(2), [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], np.diag([1, -1])]),
        strict=True,
    )
)
# A matrix on this many takes a few hundredths of a second.
_DIAGONALISED_QUBITS = 8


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

    @classmethod
    def of_matrix(cls, matrix: Array) -> "PauliSum":
        """The sum that equals a Hermitian matrix, whose leading qubit is the first of a string.

        >>> PauliSum.of_matrix(np.diag([1, 0, 1, 0])).terms
        ((0.5, 'II'), (0.5, 'IZ'))
        """
        n_qubits = require_count("A matrix's qubits", len(matrix).bit_length() - 1, 1, 5)
        strings = ["".join(letters) for letters in product("IXYZ", repeat=n_qubits)]
        traces = (
            np.vdot(reduce(np.kron, [_MATRICES[p] for p in each]), matrix) for each in strings
        )
        terms = zip((float(trace.real) / len(matrix) for trace in traces), strings, strict=True)
        return cls(tuple(term for term in terms if abs(term[0]) > 1e-14 * abs(matrix).max()))

    @property
    def offset(self) -> float:
        """The weight of the identity."""
        return sum(weight for weight, string in self.terms if not string.strip("I"))

    @property
    def reach(self) -> float:
        """A bound on how far an expectation value lies from `offset`."""
        return sum(abs(weight) for weight, string in self.terms if string.strip("I"))

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest expectation value, or on many qubits bounds on them.

        >>> np.round(PauliSum.parse("3*Z0 + 4*X0 + 1", 2).extremes, 9).tolist()
        [-4.0, 6.0]
        """
        read = sorted({q for _, string in self.terms for q, p in enumerate(string) if p != "I"})
        if len(read) > _DIAGONALISED_QUBITS or sum(bool(p.strip("I")) for _, p in self.terms) < 2:
            return self.offset - self.reach, self.offset + self.reach
        terms = (w * reduce(np.kron, [_MATRICES[s[q]] for q in read]) for w, s in self.terms)
        least, *_, greatest = np.linalg.eigvalsh(reduce(np.add, terms)).tolist()
        return least, greatest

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


def group_paulis(paulis: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Group strings that agree on every qubit they share, under the basis that measures them.

    The identity needs no shots and is left out.

    >>> group_paulis(["ZII", "YII", "IZI", "IYI", "III"])
    {'ZZZ': ('ZII', 'IZI'), 'YYZ': ('YII', 'IYI')}
    """
    groups: list[tuple[list[str], list[str]]] = []
    # The longest strings have the least freedom, so they are placed first.
    for pauli in sorted(dict.fromkeys(paulis), key=lambda pauli: pauli.count("I")):
        letters = [(qubit, letter) for qubit, letter in enumerate(pauli) if letter != "I"]
        if not letters:
            continue
        fitting = (g for g in groups if all(g[0][q] in ("I", letter) for q, letter in letters))
        if (group := next(fitting, None)) is None:
            groups.append(group := (list(pauli), []))
        for qubit, letter in letters:
            group[0][qubit] = letter
        group[1].append(pauli)
    return {"".join(basis).replace("I", "Z"): tuple(members) for basis, members in groups}


def strings_of(sums: Sequence[PauliSum]) -> list[str]:
    """List the strings that have to be measured, leaving out any with no weight."""
    return [pauli for one in sums for weight, pauli in one.terms if weight]


@lru_cache(maxsize=1024)
def weights_of(sums: tuple[PauliSum, ...], paulis: tuple[str, ...]) -> Array:
    """Return [string, sum]: the coefficient of each of `paulis` in each sum."""
    weights = np.zeros((len(paulis), len(sums)))
    for column, one in enumerate(sums):
        for weight, pauli in one.terms:
            if pauli in paulis:
                weights[paulis.index(pauli), column] += weight
    weights.flags.writeable = False
    return weights
