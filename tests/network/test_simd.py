"""The SIMD primitives against NumPy, and the engine on a Numba that is set up otherwise."""

import logging
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from braket_evqkan.network._simd import compiling, lanes
from braket_evqkan.network._simd.lanes import WIDTH, aligned_strip_of, numbers, spread, strip_of
from braket_evqkan.network._simd.layout import read_rows, write_rows

compiled = numba.njit(error_model="numpy")


def blocks(low, high, *shape):
    return arrays(float, (*shape, WIDTH), elements=st.floats(low, high, allow_subnormal=False))


@compiled
def exact_operations(pair, results):
    a, b, out = strip_of(pair)[0], (strip_of(pair) + 1)[0], strip_of(results)
    out[0], out[1], out[2], out[3] = a + b, a - b, a * b, a / b
    out[4], out[5], out[6], out[7] = 2.0 - a, a / 4.0, abs(a), lanes.sqrt(abs(a))
    out[8], out[9] = lanes.floor(a), lanes.nearest_integer(a)
    out[10] = lanes.clip(a, spread(-1.0), spread(2.0))
    out[11], out[12], out[13] = lanes.where_below(a, b, spread(7.0)), 3.5, a[5]
    out[14] = a
    out[14] += b
    return lanes.total(a)


@given(blocks(-1e6, 1e6, 2))
def test_exact_operations_equal_numpy_to_the_bit(pair):
    (a, b), found = pair, np.empty((15, WIDTH))
    total = exact_operations(pair, found)
    with np.errstate(all="ignore"):
        expected = [a + b, a - b, a * b, a / b, 2 - a, a / 4, abs(a), np.sqrt(abs(a)), np.floor(a)]
    expected += [np.rint(a), a.clip(-1, 2), 7.0 * (a < b), 3.5, a[5], a + b]
    assert_array_equal(found, np.broadcast_arrays(*expected))
    assert total == pytest.approx(a.sum(), abs=1e-8)


def test_clipping_makes_any_value_a_safe_index_and_halves_round_to_even():
    found = np.empty((15, WIDTH))
    exact_operations(np.tile([np.nan, np.inf, -np.inf, 0.5, 1.5, 2.5, -0.5, -1.5], (2, 1)), found)
    assert found[10].tolist() == [-1, 2, -1, 0.5, 1.5, 2, -0.5, -1]
    assert found[9, 3:].tolist() == [0, 2, 2, 0, -2]


@compiled
def elementary(inputs, results):
    x, out = strip_of(inputs), strip_of(results)
    out[0], out[1] = lanes.cos_sin(x[0])
    out[2], out[3] = lanes.exp(x[1]), lanes.log(x[2] + 1e-9)
    out[4], out[5] = lanes.silu(x[2]), lanes.silu_slope(x[2])


@given(blocks(-100, 100), blocks(-32, 32), blocks(0, 1))
def test_elementary_functions_have_double_precision(angle, power, x):
    found = np.empty((6, WIDTH))
    elementary(np.array([angle, power, x]), found)
    assert_allclose(found[:2], [np.cos(angle), np.sin(angle)], atol=3e-14, rtol=0)
    assert_allclose(found[2:4], [np.exp(power), np.log(x + 1e-9)], rtol=1e-13)
    assert_allclose(found[4], x * expit(x), atol=1e-14, rtol=0)
    assert_allclose(found[5], expit(x) * (1 + x * expit(-x)), atol=1e-11, rtol=0)


@compiled
def transposed(source, source_stride, to, stride):
    lanes.transpose(strip_of(source), source_stride, strip_of(to), stride)


@given(st.integers(1, 3), st.integers(1, 3))
def test_transpose_moves_one_square_and_touches_nothing_else(source_stride, stride):
    source = np.arange(1.0, 3 * WIDTH**2 + 1).reshape(-1, WIDTH)
    found, expected = np.zeros((2, *source.shape))
    transposed(source, source_stride, found, stride)
    expected[::stride][:WIDTH] = source[::source_stride][:WIDTH].T
    assert_array_equal(found, expected)


@compiled
def through_lanes(rows, first, work, out):
    strip = aligned_strip_of(work)
    read_rows(rows, first, 1, 2, strip)
    write_rows(strip, out, first, 0, 2)
    return numbers(strip)[WIDTH + 1]


@pytest.mark.parametrize("skipped", range(WIDTH))
def test_a_last_partial_block_passes_through_aligned_lanes(skipped):
    rows, out = np.arange(1.0, 34).reshape(11, 3), np.zeros((11, 2))
    work = np.full(4 * WIDTH, np.nan)[skipped:]
    assert through_lanes(rows, WIDTH, work, out) == rows[WIDTH + 1, 2]
    written = np.flatnonzero(~np.isnan(work))
    assert (work.ctypes.data + 8 * written[0]) % 64 == 0
    assert written[0] < WIDTH
    assert_array_equal(work[written].reshape(2, WIDTH).T, np.pad(rows[8:, 1:], [(0, 5), (0, 0)]))
    assert_array_equal(out, np.pad(rows[8:, 1:], [(8, 0), (0, 0)]))


def test_kernels_work_and_say_so_without_numbas_unpromised_parts(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as other_numba:
        other_numba.delattr(numba.core.cpu, "CPUTargetOptions")
        other_numba.delattr(numba.core.dispatcher._DispatcherBase, "get_call_template")
        double = compiling.step(lambda a: a * 2.0)

        @compiling.kernel
        def doubled(values):
            strip_of(values)[0] = double(strip_of(values)[0])

    values = np.arange(float(WIDTH))
    compiling._announce.cache_clear()
    with caplog.at_level(logging.INFO, "braket_evqkan"):
        doubled(values)
    assert_array_equal(values, 2 * np.arange(WIDTH))
    assert "_nrt" not in doubled.targetoptions
    assert caplog.text.count("Compiling the engine") == 1


def test_a_disabled_compiler_is_named_as_the_cause():
    program = "from braket_evqkan.network._simd.kernels import forward; forward()"
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert b"EVQKANError: NUMBA_DISABLE_JIT is set" in done.stderr


FITS = """
import numpy as np
from braket_evqkan import EVQKANClassifier, EVQKANRegressor

X = np.random.default_rng(1).random((40, 3))
y = np.sin(3 * X[:, 0]) * X[:, 1]
for model, target in [
    (EVQKANRegressor(3, 2, max_iter=5), y),
    (EVQKANClassifier(max_iter=5), (3 * y).astype(int)),
    (EVQKANRegressor.paper(2, max_iter=1, wiring="dense"), y),
]:
    model.fit(X, target)
    loss, gradient = model.objective(X, target)(model.params_ + 0.1)
    print(loss, gradient.tolist(), model.outputs(X).tolist())
"""


def test_the_process_that_compiles_gets_the_digits_of_those_that_load_its_cache(tmp_path):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiling_run = subprocess.check_output([sys.executable, "-c", FITS], env=variables)
    assert list(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output([sys.executable, "-c", FITS], env=variables) == compiling_run
