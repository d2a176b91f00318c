"""The noise that measured features feed forward, through later layers' angles, to the outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.network import TrainedNetwork


def add_feature_noise(
    trained: TrainedNetwork, x: Array, features: Sequence[Estimate], outputs: Estimate
) -> Estimate:
    """Add each earlier round's noise to that of the outputs. Rounds have independent shots."""
    measured = np.stack([estimate.values for estimate in features], axis=1)
    measured = np.nan_to_num(measured, nan=0.5).clip(0, 1)
    step = trained.network.chunk_rows
    slopes = np.concatenate(
        [
            _slopes(trained, x[start : start + step], measured[start : start + step])
            for start in range(0, len(x), step)
        ],
        axis=1,
    )
    covariance, shifts = outputs.covariance, outputs.shifts
    for slope, estimate in zip(slopes, features, strict=True):
        covariance = covariance + slope @ estimate.covariance @ slope.mT
        shifts = shifts + slope @ estimate.shifts
    return replace(outputs, covariance=covariance, shifts=shifts)


def _slopes(trained: TrainedNetwork, x: Array, measured: Array) -> Array:
    """Return d output / d feature as [round, row, output, feature].

    They are taken halfway between the exact features and the measured ones. That is the slope of
    the chord between them, which stays right where the noise is too large for a tangent.
    """
    network, params = trained.network, trained.params
    halfway = (network.forward(params, x, taped=False).features + measured) / 2
    there = network.forward(params, x, halfway)
    seeds = np.eye(len(network.outputs))
    slopes = [there.backward(np.tile(seed, (len(x), 1)))[1] for seed in seeds]
    return np.array(slopes).transpose(2, 1, 0, 3)
