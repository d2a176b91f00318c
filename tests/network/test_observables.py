import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.network import PauliSum

weights = st.floats(-1e9, 1e9).filter(bool)
strings = st.text("IXYZ", min_size=3, max_size=3)


@given(st.dictionaries(strings, weights, min_size=2))
def test_a_sum_reads_back_from_its_text(terms):
    observable = PauliSum(tuple((weight, string) for string, weight in terms.items()))
    assert PauliSum.parse(str(observable), 3) == observable


@pytest.mark.parametrize("text", ["Z0 Z1", "z0z1", " Z0 * Z1 ", "Z1@Z0", "2 Z0Z1 - 1.0*Z0 Z1 I2"])
def test_spellings_of_one_observable(text):
    assert PauliSum.parse(text, 3).terms == ((1.0, "ZZI"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Cannot read"),
        ("Z0 +", "Cannot read"),
        ("ZZ", "Cannot read"),
        ("Z0 0.5 Z1", "Cannot read"),
        ("Z3", "names qubit 3, but the work qubits are 0 to 2"),
        ("Z0 X0", "names qubit 0 twice"),
        ("Z0 - Z0 + 1", "measures nothing"),
        ("1e999 Z0", "finite"),
    ],
)
def test_bad_observables_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        PauliSum.parse(text, 3)


@given(st.text("XYZI0123+-*. e", max_size=12))
def test_any_text_parses_or_is_refused_clearly(text):
    try:
        reach = PauliSum.parse(text, 3).reach
    except InputError:
        return
    assert reach > 0
