"""The package's array type, and the check on arrays that are read back from a file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def finite(numbers: Any, shape: tuple[int, ...]) -> Array:
    """Stored numbers as an array of the shape that they must have."""
    array = np.array(numbers, dtype=float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"expected finite numbers of shape {shape}, and found {array.shape}")
    return array
