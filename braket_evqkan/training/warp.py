"""Stretching the ends of an output's range, so that it can follow a target's long tails."""

from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array


class Warp(NamedTuple):
    """`sinh(bend · (output - pivot)) / bend` for each output; with no bend, `output - pivot`."""

    bend: Array
    pivot: Array

    def __call__(self, outputs: Array) -> tuple[Array, Array]:
        """The stretched outputs, and their slopes, which broadcast to them."""
        shifted = outputs - self.pivot
        if not np.count_nonzero(self.bend):
            return shifted, np.ones(len(self.bend))
        stretched = np.sinh(self.bend * shifted)
        slopes = np.sqrt(1 + stretched**2)
        return np.divide(stretched, self.bend, out=shifted, where=self.bend != 0), slopes
