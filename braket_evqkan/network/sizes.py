"""The numbers that tell the kernels a network's shape, and where things lie in its memory."""

from typing import NamedTuple


class Sizes(NamedTuple):
    """Lengths in memory are counted in `Lanes`.

    A *group* is a set of splines that read one feature, one spline for each of its *slots*.
    A *bundle* is a run of groups whose splines are added slot by slot, which gives its *terms*.
    A term is an angle, or with the paper's activation the cosine of half of one summand of it.

    A block of rows leaves a *record* for each layer, and then the final state. A record holds the
    layer's input state, its acceptance and 1 / norm, its features and their adjoints, its rotors
    and its terms.
    """

    n_layers: int
    n_indices: int
    n_amplitudes: int  # Real numbers in a state: real parts, then imaginary parts if it has any.
    n_splines: int
    n_slots: int
    span: int  # Lanes that hold one group's slots.
    first_features: int
    later_features: int
    dense: bool
    acos: bool
    group_stride: int  # A term feeds angle `group * group_stride + slot * slot_stride`.
    slot_stride: int
    n_coefficients: int
    features_at: int
    d_features_at: int
    rotors_at: int
    terms_at: int
    record: int
    block: int
    scratch: int
