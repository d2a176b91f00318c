"""Sites: disjoint sets of qubits that each hold one compiled circuit, so that many run at once."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import exp
from random import Random
from typing import NamedTuple

import numpy as np

from braket_evqkan.circuits.batch import CircuitBatch, WideBatch
from braket_evqkan.devices.chip import Chip, Edge, edge
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.routing import Load, embed

# Placements that are kept for each physical qubit that could be the circuit's busiest.
_PLACEMENTS = 24
# A site whose shots are worth less than this share of the best one's would only dilute them.
_LEAST_WORTH = 0.25
# The search is bounded by steps, never by time: a resumed run must find the same sites.
_SEARCH = {"node_limit": 20, "mip_rel_gap": 0.01}
# How much a placement is marked down for each qubit that it shares with a site that failed.
_SUSPICION = 0.8

Site = tuple[int, ...]
"""The physical qubit that stands in for each of `template.example.qubits`."""


class _Candidate(NamedTuple):
    """`worth` is the square of the listed fidelity, since the shots needed go as its inverse."""

    worth: float
    site: Site


@lru_cache(maxsize=64)
def pack_sites(template: Template, most: int) -> tuple[Site, ...]:
    """Up to `most` disjoint sites that are worth the most together, the best one first."""
    own, chip = template.example.qubits, template.target.profile.chip
    if most == 1 or not (chip and template.example.verbatim):
        return (own,)
    if chip.fully_connected:
        return _cut_up(chip.live_qubits, len(own))[:most]
    return _pack(_candidates(template, chip), most) or (own,)


def spaced_sites(
    template: Template, most: int, gap: int, failed: Collection[Site]
) -> tuple[Site, ...]:
    """Up to `most` sites with `gap` idle qubits between them, other than those that `failed`."""
    chip, width = template.target.profile.chip, len(template.example.qubits)
    if not (chip and template.example.verbatim):
        return ()
    if chip.fully_connected:
        ions = np.roll(chip.live_qubits, -len(failed)).tolist()
        groups = (group[:width] for group in _cut_up(ions, min(width + gap, len(ions))))
        # Turning a site that failed pairs its ions differently.
        turns = ([group[k:] + group[:k] for k in range(width)] for group in groups)
        fresh = (next((site for site in sites if site not in failed), None) for sites in turns)
        return tuple(filter(None, fresh))[:most]
    suspects = {qubit for site in failed for qubit in site}

    def promise(candidate: _Candidate) -> float:
        return candidate.worth * _SUSPICION ** len(suspects.intersection(candidate.site))

    chosen: list[Site] = []
    blocked: set[int] = set()
    untried = [one for one in _candidates(template, chip) if one.site not in failed]
    for _, site in sorted(untried, key=promise, reverse=True):
        if len(chosen) < most and blocked.isdisjoint(site):
            chosen.append(site)
            around = set(site)
            for _ in range(gap):
                around = around.union(*(chip.adjacent[qubit] for qubit in around))
            blocked |= around
    return tuple(chosen)


def replacement_sites(
    template: Template, most: int, taken: Collection[int], failed: Collection[Site]
) -> tuple[tuple[Site, ...], float]:
    """Up to `most` sites away from the `taken` qubits, and how many of them are likely to work.

    One of the couplers of each site that `failed` is broken, and nobody knows which.
    """
    chip, width = template.target.profile.chip, len(template.example.qubits)
    if not (chip and most):
        return (), 0.0
    free = set(chip.live_qubits).difference(taken)
    if chip.fully_connected:
        shuffle = Random(len(failed)).sample  # Seeded: a resumed run must get the same sites.
        cuts = (_cut_up(shuffle(sorted(free), len(free)), width) for _ in range(_PLACEMENTS))
        candidates = [_Candidate(1.0, site) for site in dict.fromkeys(chain(*cuts))]
    else:
        candidates = [one for one in _candidates(template, chip) if free.issuperset(one.site)]
    suspects = Counter(pair for site in failed for pair in couplers(template, site))

    def chance(site: Site) -> float:
        pairs = couplers(template, site)
        return (1 - 1 / max(len(pairs), 2)) ** sum(suspects[pair] for pair in pairs)

    untried = (one for one in candidates if one.site not in failed)
    sites = _pack([_Candidate(worth * chance(site), site) for worth, site in untried], most)
    return sites, sum(map(chance, sites))


def couplers(template: Template, site: Site) -> tuple[Edge, ...]:
    to, pairs = places(template, site), {s.qubits for s in template.example.gates if s.qubits[1:]}
    return tuple(sorted(edge(to[first], to[second]) for first, second in pairs))


def places(template: Template, site: Site) -> dict[int, int]:
    return dict(zip(template.example.qubits, site, strict=True))


def side_by_side(
    template: Template, sites: Sequence[Site], batches: Sequence[CircuitBatch]
) -> CircuitBatch:
    """Move each batch from the template's qubits to its site, and join them.

    The first parts are the sites', and each keeps the order of its batch's measured qubits.
    """
    target, own = template.target, template.example
    if list(sites) == [own.qubits] and own.measured_qubits == own.qubits:
        return batches[0]
    parts = [
        _moved(batch, places(template, site)) for site, batch in zip(sites, batches, strict=True)
    ]
    if measure_all := target.profile.vendor.measures_every_qubit:
        used = {qubit for part in parts for qubit in part.qubits}
        gaps = sorted(set(range(max(used))) - used)
        parts += [target.write([], [qubit], len(parts[0])) for qubit in gaps]
    return WideBatch.join(parts, measure_all)


def _moved(batch: CircuitBatch, to: dict[int, int]) -> CircuitBatch:
    if all(old == new for old, new in to.items()):
        return batch
    # The native two-qubit gates are symmetric, and are written with the lower qubit first.
    gates = tuple(step.on(*sorted(to[qubit] for qubit in step.qubits)) for step in batch.gates)
    return replace(
        batch, gates=gates, measured_qubits=tuple(map(to.__getitem__, batch.measured_qubits))
    )


def _cut_up(qubits: Sequence[int], width: int) -> tuple[Site, ...]:
    return tuple(tuple(qubits[k : k + width]) for k in range(0, len(qubits) - width + 1, width))


@lru_cache(maxsize=64)
def _candidates(template: Template, chip: Chip) -> list[_Candidate]:
    """The best placement on each set of qubits, by the errors listed for a busy chip."""
    batch = template.example
    load = Load(batch.gates, batch.measured_qubits)
    busy = replace(chip, gate_errors=chip.simultaneous_errors)
    found = [
        _Candidate(exp(-2 * cost), tuple(placed[qubit] for qubit in batch.qubits))
        for anchor in busy.live_qubits
        for cost, placed in embed(load, busy, [anchor], _PLACEMENTS)
        if set(placed.values()) <= chip.neighbours.keys()
    ]
    best: dict[frozenset[int], _Candidate] = {}
    for one in sorted(found, reverse=True):
        best.setdefault(frozenset(one.site), one)
    top = max(found).worth if found else 1.0
    relative = (_Candidate(round(worth / top, 6), site) for worth, site in best.values())
    return [one for one in relative if one.worth >= _LEAST_WORTH]


def _pack(candidates: Sequence[_Candidate], most: int) -> tuple[Site, ...]:
    """Solve the weighted set packing."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    if not candidates:
        return ()
    worths, sites = zip(*candidates, strict=True)
    uses = np.zeros((np.max(sites) + 1, len(sites)))
    uses[np.array(sites), np.arange(len(sites))[:, None]] = 1
    ones = np.ones(len(sites))
    limits = [LinearConstraint(uses, ub=1), LinearConstraint(ones, ub=most)]
    solved = milp(
        -np.array(worths),
        integrality=ones,
        bounds=Bounds(0, 1),
        constraints=limits,
        options=dict(_SEARCH),
    )
    return tuple(sites[k] for k in ([0] if solved.x is None else np.flatnonzero(solved.x > 0.5)))
