"""Measurement settings: which Pauli strings share their shots."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network import PauliSum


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
