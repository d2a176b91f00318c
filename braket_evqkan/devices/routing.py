"""Fit a circuit to a chip: add as few CNOTs as can be found, and choose the best qubits for it.

A node is a physical qubit. A circuit's qubit takes one only at its first two-qubit gate. One that
has finished and will be postselected on 0 gives up its node for a single CNOT onto an outer |0⟩: in
the shots that survive, both nodes then hold 0, and the outer one is measured in its place.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from heapq import nsmallest
from math import exp, log1p
from random import Random

import numpy as np

from braket_evqkan.circuits.gates import Gate
from braket_evqkan.devices.chip import Chip, edge
from braket_evqkan.errors import InputError

ADDED = -1
_LOOKAHEAD = tuple(0.85**k for k in range(16))
# Starting nodes are tried until about this many two-qubit gates have been routed in all.
_EFFORT = 12_000
_MAX_ATTEMPTS = 120

# Partial placements kept at each step: enough to be exhaustive for a one-layer split.
_BEAM = 600


@dataclass(frozen=True)
class Route:
    """Each step is a gate's position in the circuit (or `ADDED`, a CNOT) and its physical qubits.

    `places` has the physical qubit on which each of the circuit's qubits ends.
    """

    steps: tuple[tuple[int, tuple[int, ...]], ...]
    places: Mapping[int, int]

    @classmethod
    def direct(cls, gates: Sequence[Gate], places: Mapping[int, int]) -> "Route":
        steps = tuple((position, step.qubits) for position, step in enumerate(gates))
        return cls(steps, {qubit: qubit for qubit in places}).moved(places)

    def apply(self, gates: Sequence[Gate]) -> list[Gate]:
        return [
            Gate("cnot", nodes) if position == ADDED else gates[position].on(*nodes)
            for position, nodes in self.steps
        ]

    def moved(self, nodes: Mapping[int, int]) -> "Route":
        return Route(
            tuple((position, tuple(nodes[s] for s in old)) for position, old in self.steps),
            {qubit: nodes[node] for qubit, node in self.places.items()},
        )


def route(
    gates: Sequence[Gate], qubits: Sequence[int], postselected: Collection[int], chip: Chip
) -> Route:
    """Route one- and two-qubit `gates` on `qubits` along live edges."""
    distances, room = _geography(chip)
    starts = [node for node in room if room[node] >= len(qubits)]
    if not starts:
        raise InputError(
            f"The circuit needs {len(qubits)} qubits, and the device has only "
            f"{max(room.values(), default=0)} that work and are connected. Use fewer layers or "
            "qubits, or the split or compact synthesis."
        )
    if chip.fully_connected:
        return Route.direct(gates, dict(zip(qubits, chip.live_qubits, strict=False)))
    pairs = [step.qubits for step in gates if len(step.qubits) == 2]
    attempts = []
    for seed in range(min(_MAX_ATTEMPTS, 1 + _EFFORT // (len(pairs) + 1))):
        router = _Router(chip, distances, pairs, starts[seed % len(starts)], seed)
        attempts.append(router.run(gates, qubits, postselected))
        if len(attempts[-1].steps) == len(gates):
            break
    return min(attempts, key=lambda attempt: len(attempt.steps))


@lru_cache(maxsize=8)
def _geography(chip: Chip) -> tuple[dict[int, dict[int, float]], dict[int, int]]:
    """Distances between live nodes, and how many nodes each reaches, the best surrounded first."""
    from scipy.sparse.csgraph import shortest_path

    nodes, neighbours = chip.live_qubits, chip.neighbours
    # A poor edge is a little longer than a good one; 0 stands for no edge.
    lengths = [
        [1 + 5 * neighbours[a][b] if b in neighbours[a] else 0 for b in nodes] for a in nodes
    ]
    table = shortest_path(np.reshape(lengths, (len(nodes), len(nodes))))
    order = np.argsort(-(0.3**table).sum(axis=1).round(9), kind="stable")
    distances = {
        node: dict(zip(nodes, row, strict=True))
        for node, row in zip(nodes, table.tolist(), strict=True)
    }
    return distances, {nodes[k]: int(np.isfinite(table[k]).sum()) for k in order}


class _Router:
    """One attempt, which grows from the node `start`."""

    def __init__(
        self,
        chip: Chip,
        distances: dict[int, dict[int, float]],
        pairs: Sequence[tuple[int, ...]],
        start: int,
        seed: int,
    ) -> None:
        self.neighbours, self.distances = chip.neighbours, distances
        self.pairs, self.start = pairs, start
        self.pairs_done = 0
        self.random = Random(seed).random  # Seeded: a resumed run must get the same circuits.
        self.node_of: dict[int, int] = {}
        self.qubit_at: dict[int, int] = {}
        self.finished: set[int] = set()
        self.deferred: dict[int, list[int]] = defaultdict(list)
        self.steps: list[tuple[int, tuple[int, ...]]] = []

    def run(
        self, gates: Sequence[Gate], qubits: Sequence[int], postselected: Collection[int]
    ) -> Route:
        last = {qubit: position for position, step in enumerate(gates) for qubit in step.qubits}
        finishing: dict[int, list[int]] = defaultdict(list)
        for qubit in postselected:
            finishing[last.get(qubit, -1)].append(qubit)
        for busiest, _ in Counter(q for pair in self.pairs for q in pair).most_common(1):
            self.settle(busiest, self.start)
        for position, step in enumerate(gates):
            if len(step.qubits) == 2:
                self.bring_together(*step.qubits)
                self.pairs_done += 1
            if step.qubits[0] in self.node_of:
                self.steps.append((position, tuple(self.node_of[q] for q in step.qubits)))
            else:
                self.deferred[step.qubits[0]].append(position)
            self.finished.update(finishing.get(position, ()))
        for qubit in qubits:
            if qubit not in self.node_of:
                self.settle(qubit, self.nearest_free(self.start))
        return Route(tuple(self.steps), self.node_of)

    def bring_together(self, first: int, second: int) -> None:
        if first not in self.node_of and second not in self.node_of:
            self.settle(first, self.nearest_free(self.start))
        for qubit, partner in ((first, second), (second, first)):
            if qubit not in self.node_of:
                self.settle(qubit, self.node_near(self.node_of[partner], qubit))
        while (b := self.node_of[second]) not in self.neighbours[a := self.node_of[first]]:
            moves = [
                (here, there)
                for here, goal in ((a, b), (b, a))
                for there in self.neighbours[here]
                if self.distances[there][goal] < self.distances[here][goal]
            ]
            self.swap(*min(moves, key=self.cost_of_swap))

    def settle(self, qubit: int, node: int) -> None:
        self.node_of[qubit], self.qubit_at[node] = node, qubit
        self.steps += [(position, (node,)) for position in self.deferred.pop(qubit, ())]

    def nearest_free(self, node: int) -> int:
        reach = self.distances[node]
        return min((other for other in reach if other not in self.qubit_at), key=reach.__getitem__)

    def node_near(self, partner: int, qubit: int) -> int:
        """A node in |0⟩ for `qubit`, next to the node `partner` if one can be had."""
        free = [node for node in self.neighbours[partner] if node not in self.qubit_at]
        if free:
            return min(free, key=lambda node: self.distance_ahead({qubit: node}))
        paths, seen = [[partner]], {partner}
        for path in paths:  # Breadth first, through finished qubits, to a free node.
            for node in self.neighbours[path[-1]]:
                if node not in self.qubit_at:
                    return self.push_out([*path[1:], node])
                if node not in seen and self.qubit_at[node] in self.finished:
                    seen.add(node)
                    paths.append([*path, node])
        return self.nearest_free(partner)

    def push_out(self, path: list[int]) -> int:
        """Move each finished qubit one node along `path`, and return the node that this frees."""
        for here, there in zip(path[-2::-1], path[:0:-1], strict=True):
            self.steps.append((ADDED, (here, there)))
            self.settle(self.qubit_at.pop(here), there)
        return path[0]

    def swap(self, here: int, there: int) -> None:
        # Moving onto a |0⟩ takes only the first two of a swap's three CNOTs.
        cnots = [(here, there), (there, here), (here, there)][: 2 + (there in self.qubit_at)]
        self.steps += [(ADDED, nodes) for nodes in cnots]
        moved = self.after_swap(here, there)
        del self.qubit_at[here]
        for qubit, node in moved.items():
            self.settle(qubit, node)

    def after_swap(self, here: int, there: int) -> dict[int, int]:
        ends = ((here, there), (there, here))
        return {self.qubit_at[old]: new for old, new in ends if old in self.qubit_at}

    def cost_of_swap(self, move: tuple[int, int]) -> float:
        moved = self.after_swap(*move)
        return (
            self.distance_ahead(moved)
            + (1 + len(moved)) / 3
            + 5 * self.neighbours[move[0]][move[1]]
        )

    def distance_ahead(self, changes: dict[int, int]) -> float:
        """How far apart the coming gates' qubits would be after `changes`, the next ones first.

        A little noise breaks ties, so that attempts on a uniform lattice differ.
        """
        nodes = self.node_of | changes
        coming = self.pairs[self.pairs_done : self.pairs_done + len(_LOOKAHEAD)]
        return 0.1 * self.random() + sum(
            weight * self.distances[nodes[a]][nodes[b]]
            for weight, (a, b) in zip(_LOOKAHEAD, coming, strict=False)
            if a in nodes and b in nodes
        )


class Load:
    """How often a circuit uses each qubit and each edge."""

    def __init__(self, gates: Iterable[Gate], measured: Collection[int]) -> None:
        uses = Counter(step.qubits for step in gates)
        self.measured = set(measured)
        self.gates = Counter({qubits[0]: n for qubits, n in uses.items() if len(qubits) == 1})
        self.partners: dict[int, Counter[int]] = {
            qubit: Counter() for qubit in sorted(self.measured.union(*uses))
        }
        for qubits, count in uses.items():
            if len(qubits) == 2:
                self.partners[qubits[0]][qubits[1]] += count
                self.partners[qubits[1]][qubits[0]] += count

    def cost(self, qubit: int, node: int, placed: Mapping[int, int], chip: Chip) -> float:
        """Minus the log fidelity that `qubit` adds at `node`, with its edges to those `placed`."""
        total = self.gates[qubit] * log1p(-chip.gate_errors[node])
        if qubit in self.measured:
            total += log1p(-chip.readout_errors[node])
        for partner, count in self.partners[qubit].items():
            if partner in placed:
                total += count * log1p(-chip.edge_errors[edge(node, placed[partner])])
        return -total

    def fidelity(self, nodes: Mapping[int, int], chip: Chip) -> float:
        """The product of the fidelities of all gates and readouts, with the qubits at `nodes`."""
        placed: dict[int, int] = {}
        total = 0.0
        for qubit in self.partners:
            total += self.cost(qubit, nodes[qubit], placed, chip)
            placed[qubit] = nodes[qubit]
        return exp(-total)


def estimated_fidelity(gates: Iterable[Gate], measured: Collection[int], chip: Chip) -> float:
    """The chance that no gate and no readout of a circuit on physical qubits fails."""
    load = Load(gates, measured)
    return load.fidelity({qubit: qubit for qubit in load.partners}, chip)


def best_nodes(gates: Iterable[Gate], measured: Collection[int], chip: Chip) -> dict[int, int]:
    """Where to move each qubit of a circuit that already fits the chip, by a beam search."""
    load = Load(gates, measured)
    current = {qubit: qubit for qubit in load.partners}
    options = [current, *(placed for _, placed in embed(load, chip, chip.live_qubits, _BEAM)[:1])]
    return max(options, key=lambda nodes: load.fidelity(nodes, chip))


def embed(
    load: Load, chip: Chip, anchors: Collection[int], most: int
) -> list[tuple[float, dict[int, int]]]:
    """The best placements with the busiest qubit on one of `anchors`, and their costs."""
    beam: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for qubit in _order(load):
        extended = (
            (cost + load.cost(qubit, node, placed, chip), node, placed)
            for cost, placed in beam
            for node in (_open_nodes(load.partners[qubit], placed, chip) if placed else anchors)
        )
        best = nsmallest(most, extended, key=lambda option: option[0])
        beam = [(cost, placed | {qubit: node}) for cost, node, placed in best]
    return beam


def _order(load: Load) -> list[int]:
    """The busiest qubit, then always the one most tied to those before it."""
    order: list[int] = []
    ties: Counter[int] = Counter()
    waiting = list(load.partners)
    while waiting:
        order.append(max(waiting, key=lambda q: (ties[q], load.partners[q].total())))
        waiting.remove(order[-1])
        ties += load.partners[order[-1]]
    return order


def _open_nodes(partners: Iterable[int], placed: Mapping[int, int], chip: Chip) -> list[int]:
    """A qubit with no partner stays beside the others, or all sites would want the best nodes."""
    around = [chip.neighbours[placed[partner]] for partner in partners if partner in placed]
    beside = {node for taken in placed.values() for node in chip.neighbours[taken]}
    return sorted(beside.intersection(*around).difference(placed.values()))
