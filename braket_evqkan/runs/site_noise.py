"""What a device's sites will do to a family's circuits, by the calibration that it lists."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import exp, log, log1p, prod

import numpy as np

from braket_evqkan.circuits.family import Family, Layout
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.sites import Site, couplers, pack_sites, places
from braket_evqkan.measurement.controls import MIN_SIGNAL
from braket_evqkan.measurement.mitigation import RemainingBias
from braket_evqkan.runs.setup import DeviceSetup

# The errors of a one-qubit gate, a two-qubit gate and a readout, where a device lists none.
TYPICAL_ERRORS = (0.001, 0.01, 0.02)
# As `Family.bias_shares`: at least the first with extrapolation, and the second with no controls.
EXTRAPOLATED_BIAS, UNCORRECTED_BIAS = (0.005, 0.15), (0.15, 0.1)
READOUT_BIAS = 0.3


@dataclass(frozen=True)
class SiteNoise:
    """What `n_sites` sites do to circuits of one family.

    `signal` is the share of a certain outcome that the gates leave, and `misread` the chance that
    some qubit is misread. `moments` are the mean squares of a corrected shot's weight and value.
    """

    n_sites: int = 1
    signal: float = 1.0
    misread: float = 0.0
    moments: tuple[float, float] = (1.0, 1.0)


SiteNoises = Callable[[Family], SiteNoise]


def expected_bias(family: Family, site_noise: SiteNoise, setup: DeviceSetup) -> RemainingBias:
    if not setup.profile.noisy:
        return RemainingBias()
    floor, slope = family.bias_shares
    if not (setup.corrects and setup.surveys):
        floor, slope = UNCORRECTED_BIAS
    elif len(setup.scales) > 1:
        floor, slope = map(max, family.bias_shares, EXTRAPOLATED_BIAS)
    lost = -log(min(max(site_noise.signal, MIN_SIGNAL), 0.99))
    readout = 0.0 if setup.corrects else READOUT_BIAS * site_noise.misread
    return RemainingBias(floor * lost + readout, slope * lost + readout)


def listed_noise(setup: DeviceSetup, family: Family) -> SiteNoise:
    """That of the built-in chip where there is one, so that a price is the same offline."""
    if (arn := setup.profile.arn) and (built_in := find_profile(arn)).chip:
        listed = replace(setup, profile=built_in)
        setup = listed if listed.surveys == setup.surveys else setup
    return own_noise(setup, family)


@lru_cache(maxsize=256)
def own_noise(setup: DeviceSetup, family: Family) -> SiteNoise:
    """That of the very chip of `setup`, if it keeps to its calibration."""
    if not setup.profile.noisy:
        return SiteNoise()
    template, sites = setup.template(family), first_sites(setup, family)
    figures = [
        _noise(template.layout, *_listed_errors(template, site, alone=len(sites) == 1))
        for site in sites
    ]
    signal, misread, weight, value = np.exp(np.log(figures).mean(axis=0)).tolist()
    return SiteNoise(len(sites), signal, misread, (weight, value))


def rough_day_factor(setup: DeviceSetup, family: Family) -> float:
    """How many times its expected shots `total` allows a family.

    Each coupler is a chance for a site to break, which leaves fewer to share the rows. The sites
    that are left are noisier too, which a precision makes up for with a third more of the markup.
    """
    template, n_sites = setup.template(family), listed_noise(setup, family).n_sites
    parts = max(len(couplers(template, template.example.qubits)), 2)
    markup = setup.profile.vendor.rough_markup * parts
    if setup.options.precision:
        return 1 + markup * 4 / 3
    return min(1 + markup, n_sites + markup / 3)


def first_sites(setup: DeviceSetup, family: Family) -> tuple[Site, ...]:
    return pack_sites(setup.template(family), most_sites(setup, family))


def most_sites(setup: DeviceSetup, family: Family) -> int:
    profile = setup.profile
    most = min(setup.most_sites, profile.n_qubits // family.width)
    if profile.max_gates:
        longest = setup.template(family, max(setup.scales)).n_gates
        most = min(most, max((profile.max_gates - idle_gates(setup)) // longest, 1))
    return most


def idle_gates(setup: DeviceSetup) -> int:
    """The most gates that a wide circuit has besides its sites': two for each qubit between."""
    profile = setup.profile
    return 2 * max(setup.scales) * profile.n_qubits * profile.vendor.measures_every_qubit


def _listed_errors(template: Template, site: Site, alone: bool) -> tuple[float, dict[int, float]]:
    """Minus the log fidelity of all gates on `site`, and each measured qubit's readout error."""
    batch, chip, to = template.example, template.target.profile.chip, places(template, site)
    uses = Counter(step.qubits for step in batch.gates)
    if not (chip and batch.verbatim):
        one, two, readout = TYPICAL_ERRORS
        if chip:
            listed = (chip.gate_errors, chip.edge_errors, chip.readout_errors)
            one, two, readout = (float(np.median([*errors.values()])) for errors in listed)
        lost = sum(n * (one if len(qubits) == 1 else two) for qubits, n in uses.items())
        return lost, dict.fromkeys(batch.measured_qubits, readout)
    singles = chip.gate_errors if alone else chip.simultaneous_errors
    lost = 0.0
    for (first, *second), n in uses.items():
        error = chip.neighbours[to[first]][to[second[0]]] if second else singles[to[first]]
        lost -= n * log1p(-error)
    return lost, {qubit: chip.readout_errors[to[qubit]] for qubit in batch.measured_qubits}


def _noise(layout: Layout, lost: float, misreads: dict[int, float]) -> tuple[float, ...]:
    """The signal, the chance of a misread and the two moments, under depolarising noise."""
    errors = {qubit: min(max(error, 1e-9), 0.25) for qubit, error in misreads.items()}
    signal = max(exp(-0.95 * lost), MIN_SIGNAL)
    survival = signal**0.75 if layout.postselected else 1.0
    gains = {qubit: (1 - 2 * error) ** -2 for qubit, error in errors.items()}
    weight = prod(((1 - errors[q]) ** 3 + errors[q] ** 3) * gains[q] for q in layout.postselected)
    value = prod(gains[qubit] for qubit in layout.work[:2] if qubit is not None)
    misread = 1 - prod(1 - error for error in errors.values())
    return signal, misread, weight / survival, weight * value * survival / signal**2
