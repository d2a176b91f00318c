"""What fixes a circuit's gates before any angle is known, and where its results are read."""

from collections.abc import Mapping
from dataclasses import dataclass

from braket_evqkan.errors import InputError, require_choice, require_count

SYNTHESES = ("toffoli", "compact", "split")
STARTS = ("uniform", "ry", "ry_rx")


def split_applies(basis: str) -> bool:
    """Whether a measurement in `basis` is diagonal on the index register.

    >>> split_applies("XZZ"), split_applies("ZYZ")
    (True, False)
    """
    return set(basis[1:]) <= set("IZ")


@dataclass(frozen=True)
class Shape:
    """The first `n_layers` of a network, measured in `basis`: one Pauli letter a work qubit."""

    n_qubits: int
    n_layers: int
    start: str
    basis: str
    synthesis: str

    def __post_init__(self) -> None:
        require_count("n_qubits", self.n_qubits, 2, 6)
        require_count("n_layers", self.n_layers, 1, 1000)
        require_choice("start", self.start, STARTS)
        require_choice("synthesis", self.synthesis, SYNTHESES)
        if len(self.basis) != self.n_qubits or not set(self.basis) <= set("IXYZ"):
            raise InputError(
                f"basis must have one of X, Y and Z for each of {self.n_qubits} qubits, "
                f"not {self.basis!r}."
            )
        if self.synthesis == "split" and not split_applies(self.basis):
            raise InputError(
                f"The split synthesis measures the index qubits in Z, and this setting is "
                f"{self.basis}. Use the compact or auto synthesis."
            )

    @property
    def n_indices(self) -> int:
        return 1 << (self.n_qubits - 1)

    @property
    def strata(self) -> int:
        """The number of circuits for one row."""
        return self.n_indices if self.synthesis == "split" else 1

    @property
    def width(self) -> int:
        """The number of qubits in a circuit, ancillae included.

        >>> [Shape(3, 1, "uniform", "ZZZ", synthesis).width for synthesis in SYNTHESES]
        [8, 5, 3]
        """
        register = self.n_qubits - 1
        extra = {"toffoli": 2 * register - 1, "compact": 0, "split": -register}[self.synthesis]
        return self.n_qubits + self.n_layers * register + extra


@dataclass(frozen=True)
class Layout:
    """`work[q]` is the measured qubit that holds work qubit `q`; `postselected` must all read 0.

    In the split synthesis the index qubits are None: bit `b` of the stratum is work qubit `1+b`.
    """

    work: tuple[int | None, ...]
    postselected: tuple[int, ...]

    @property
    def measured_qubits(self) -> tuple[int, ...]:
        return tuple(sorted([q for q in self.work if q is not None] + [*self.postselected]))

    def moved(self, places: Mapping[int, int]) -> "Layout":
        return Layout(
            tuple(None if q is None else places[q] for q in self.work),
            tuple(sorted(places[q] for q in self.postselected)),
        )
