"""The public API as editors, type checkers and `help` see it."""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import braket_evqkan
from braket_evqkan import EVQKANClassifier, EVQKANRegressor, estimate_cost, jobs, plots
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.options import UNSUPPORTED, Payment, RunOptions, TuneOptions

ROOT = Path(__file__).parent.parent


def public_functions():
    for module in (braket_evqkan, jobs, plots):
        yield from filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    for estimator in (EVQKANRegressor, EVQKANClassifier):
        for name, member in inspect.getmembers(estimator, inspect.isroutine):
            ours = (getattr(member, "__module__", None) or "").startswith("braket_evqkan")
            if ours and (name == "__init__" or not name.startswith("_")):
                yield member


@pytest.mark.parametrize("function", [*public_functions()], ids=lambda f: f.__qualname__)
def test_every_argument_is_spelled_out_and_described(function):
    described = set(re.findall(r"\w+", inspect.getdoc(function) or ""))
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert name == "self" or name in described


@pytest.mark.parametrize(
    ("function", "kinds", "left_out"),
    [
        (EVQKANRegressor.__init__, [Hyperparameters], ["class_weight"]),
        (EVQKANClassifier.__init__, [Hyperparameters], ()),
        (EVQKANRegressor.run, [RunOptions, Payment], ()),
        (EVQKANRegressor.tune, [TuneOptions, RunOptions, Payment], UNSUPPORTED),
        (estimate_cost, [TuneOptions, RunOptions], ()),
    ],
)
def test_signatures_offer_every_option_with_its_one_default(function, kinds, left_out):
    parameters = inspect.signature(function).parameters
    for field in (field for kind in kinds for field in dataclasses.fields(kind)):
        if field.name not in left_out and (function, field.name) != (estimate_cost, "device"):
            assert parameters[field.name].default in (field.default, None), field.name


def test_mypy_reads_the_top_level(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(
        "from braket_evqkan import EVQKANClassifier, Nonsense\n"
        "reveal_type(EVQKANClassifier().run([[0.5]]))\n"
        "EVQKANClassifier().run([[0.5]], max_cots=5)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'has no attribute "Nonsense"' in said
    assert 'Revealed type is "braket_evqkan.runs.result.ClassificationResult"' in said
    assert 'did you mean "max_cost"' in said


def test_an_error_inside_a_lazy_import_keeps_its_cause():
    code = (
        "import numpy, braket_evqkan\n"
        "braket_evqkan.import_module = lambda name: numpy.no_such_name\n"
        "from braket_evqkan import EVQKANRegressor"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "no_such_name" in said.splitlines()[-1]


def test_without_numbas_compiler_the_variable_is_named():
    code = "from braket_evqkan import EVQKANRegressor as R; R().fit([[0], [1], [2]], [0, 1, 4])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    ended = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"NUMBA_DISABLE_JIT" in ended.stderr.splitlines()[-1]
