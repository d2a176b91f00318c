"""Work is known by its resolved plan. A ledger's runs are found by these very hashes."""

import numpy as np
import pytest

from braket_evqkan import EVQKANRegressor
from braket_evqkan.devices.catalog import ARNS
from braket_evqkan.model.predictor import row_circuits
from braket_evqkan.options import Payment, RunOptions, TuneOptions, pick
from braket_evqkan.runs.setup import DeviceSetup
from tests.runs.networks import model_of, random_network

# Eighths are the same on every machine, where a fitted model's last digits are not.
NETWORK = random_network(0)
PARAMS = np.arange(len(NETWORK.params)) % 5 / 8
MODEL = EVQKANRegressor.from_model(model_of([NETWORK]).with_params(PARAMS))
X = np.arange(32).reshape(8, 4) % 7 / 8


def setup(keywords):
    keywords = {"device": "rigetti", **keywords}
    return DeviceSetup.resolve(pick(RunOptions, keywords), pick(Payment, keywords))


def prediction(rows=X, **keywords):
    return MODEL.experiment_to_run(rows, setup(keywords)).identity


def training(**keywords):
    return MODEL.experiment_to_tune(
        X, X[:, :1], pick(TuneOptions, keywords), setup(keywords)
    ).identity


def test_identities_never_change():
    on_ionq = prediction(device="ionq", precision=0.1, synthesis="compact")

    assert [prediction(), on_ionq, training(optimizer="adam")] == [
        "be43ded3fdfae9a51714eef061049a45a27e94f8c3f18c64e6cf40ae5fbc8e68",
        "a3f8ffa939618b75fbfe42a41715352a93dcb409354a43eb740cea6bd9d1db96",
        "c9fb7f3574f9011b3392010d33555582b0f53f1d86d802c2176e425437546172",
    ]


@pytest.mark.parametrize(
    "wording",
    [
        {"shots": 1000},
        {"synthesis": "split"},
        {"device": "Rigetti"},
        {"device": ARNS["rigetti"]},
        {"copies": 35},
        {"copies": 500},
        {"copies": "auto", "seed": 0, "extrapolation": False},
        {"max_cost": 5, "tags": {"a": "b"}, "poll_timeout": 9},
    ],
)
def test_wording_makes_no_new_work(wording):
    assert prediction(**wording) == prediction()
    assert training(**wording) == training()


def test_defaults_that_are_spelled_out_make_no_new_work():
    assert prediction(sample=len(X)) == prediction()
    assert prediction(extrapolation=True) == prediction(extrapolation=(3, 1))
    assert training(optimizer="gauss-newton", steps=7, shift_shots=125) == training()


def test_whatever_changes_the_circuits_is_other_work():
    changes = [
        {},
        {"shots": 2000},
        {"precision": 0.1},
        {"synthesis": "compact"},
        {"device": "ionq"},
        {"seed": 1},
        {"copies": 2},
        {"native": False},
        {"readout_correction": False},
        {"extrapolation": True},
        {"sample": 3},
        {"rows": X[::-1]},
    ]
    found = [prediction(**change) for change in changes] + [training(), training(steps=3)]
    assert len(set(found)) == len(found)


def test_debiasing_sends_plain_gates():
    [circuit, *_] = row_circuits(MODEL.model_, X[:1], setup({"device": "ionq", "debias": True}))
    assert "verbatim" not in circuit.circuit.to_openqasm()[0]
