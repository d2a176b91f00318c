"""One layer, `ψ ← Aψ / ‖Aψ‖` with `A[i, j] = Ry(θ[i, j])`, and its adjoint, on a block of rows.

Read the target's two amplitudes at index `j` as one complex number. `Ry(θ)` then multiplies it by
the rotor `exp(iθ/2)`, and acts alike on the state's real part and on its imaginary part.
"""

from braket_evqkan.network.compiling import step
from braket_evqkan.network.lanes import Lanes, Strip, spread, sqrt
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.transfers import clear

# Keeps a state that the layer annihilates at zero, with zero acceptance, rather than NaN.
_TINY = 1e-300


@step
def apply_layer(s: Sizes, record: Strip, out: Strip) -> None:
    """Write the normalised state to `out`, and the acceptance and `1 / ‖Aψ‖` to the record."""
    k, state, rotors = s.n_indices, record, record + s.rotors_at
    square = spread(0.0)
    for part in range(0, s.n_amplitudes, 2 * k):
        for i in range(k):
            zero, one = spread(0.0), spread(0.0)
            for j in range(k):
                rotor, pair = rotors + 2 * (i * k + j), state + (part + 2 * j)
                zero += rotor[0] * pair[0] - rotor[1] * pair[1]
                one += rotor[1] * pair[0] + rotor[0] * pair[1]
            out[part + 2 * i], out[part + 2 * i + 1] = zero, one
            square += zero * zero + one * one
    scale = 1.0 / sqrt(square + _TINY)
    for amplitude in range(s.n_amplitudes):
        out[amplitude] = out[amplitude] * scale
    record[s.n_amplitudes], record[s.n_amplitudes + 1] = square * (1.0 / (k * k)), scale


@step
def pull_layer(
    s: Sizes,
    record: Strip,
    out: Strip,
    d_log_acceptance: Lanes,
    d_out: Strip,
    d_state: Strip,
    d_angles: Strip,
) -> None:
    """The adjoint of `apply_layer`: write `d_state` and `d_angles`."""
    k, state, rotors = s.n_indices, record, record + s.rotors_at
    scale = record[s.n_amplitudes + 1]
    radial = 2.0 * d_log_acceptance
    for amplitude in range(s.n_amplitudes):
        radial = radial - out[amplitude] * d_out[amplitude]
    clear(d_state, s.n_amplitudes)
    clear(d_angles, k * k)
    for part in range(0, s.n_amplitudes, 2 * k):
        for i in range(k):
            at = part + 2 * i
            d_zero = scale * (d_out[at] + radial * out[at])
            d_one = scale * (d_out[at + 1] + radial * out[at + 1])
            for j in range(k):
                rotor, pair = rotors + 2 * (i * k + j), state + (part + 2 * j)
                zero = rotor[0] * d_zero + rotor[1] * d_one
                one = rotor[0] * d_one - rotor[1] * d_zero
                d_angles[i * k + j] += 0.5 * (one * pair[0] - zero * pair[1])
                d_state[part + 2 * j] += zero
                d_state[part + 2 * j + 1] += one
