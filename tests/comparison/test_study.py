"""`compare`: fair splits, honest words, equal dollars, one cap, and the folder."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsRegressor

from braket_evqkan import CapError, InputError, Study, analyse_record, compare, estimate_cost, load
from braket_evqkan.cli.main import main
from braket_evqkan.comparison.study import About, results_frame
from braket_evqkan.cost.ledger import Ledger
from tests.fake_aws.rules import EMERALD

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((50, 5)), columns=[*"abcde"]).assign(kind=RNG.choice([*"pq"], 50))
Y = (3 * X.a + X.b**2 + (X.kind == "p") + RNG.normal(0, 0.1, 50)).rename("=yield <b>")
SMALL = {"seeds": 2, "jobs": 1}


class Refuses(BaseEstimator):
    def fit(self, X, y):
        raise ValueError("=No.")

    def predict(self, X):
        raise AssertionError


def test_the_folder_holds_what_gives_every_figure_again(tmp_path):
    methods = ["unentangled", "linear", "constant", KNeighborsRegressor(), ("=no", Refuses())]

    study = compare(X, Y, methods, layers=[1, 2], shots=[200, 800], folder=tmp_path, **SMALL)

    results, splits = study.results, pd.read_csv(tmp_path / "splits.csv")
    assert len(results) == 2 * (2 * 2 * 2 + 4)
    held = splits.seed_1 == "test"
    of_seed = results.query("seed == 1").groupby("method").first()
    by_hand = np.sqrt(np.mean((Y[held] - Y[~held].mean()) ** 2))
    assert of_seed.exact_error["constant"] == pytest.approx(by_hand)
    saved = load(tmp_path / "models" / "evqkan-3q-1l-seed1.json").predict(X[held])
    assert of_seed.exact_error["evqkan"] == pytest.approx(np.sqrt(np.mean((saved - Y[held]) ** 2)))
    record = analyse_record(tmp_path / "records" / "evqkan-3q-1l-seed1-200.json")
    assert of_seed.coverage["evqkan"] == pytest.approx(record.agreement.coverage)
    assert of_seed.status["=no"] == "=No."
    assert "\n'=no," in (tmp_path / "results.csv").read_text()
    pd.testing.assert_frame_equal(Study.read(tmp_path).results, results)
    page = (tmp_path / "index.html").read_text()
    (tmp_path / "index.html").unlink()
    assert main(["compare", "--redraw", str(tmp_path)]) == 0
    assert (tmp_path / "index.html").read_text() == page


def study_of(**errors):
    kinds = {"linear": "classical", "gp": "classical"}
    rows = [
        {"method": m, "kind": kinds.get(m, "quantum"), "seed": k, "exact_error": e, "status": "ok"}
        for m, each in errors.items()
        for k, e in enumerate(each)
    ]
    about = {"target": "y", "measure": "RMSE", "rows": 100, "test_rows": 20, "seeds": 4}
    about |= {"device": None, "paid": False, "command": "", "versions": {}}
    return Study(results_frame(rows), About(**about))


def test_the_summary_says_only_what_the_paired_differences_support():
    ours = np.array([1, 5, 2, 9])
    gaps = np.array([0.3, -0.2, 0.1, 0.1])
    study = study_of(evqkan=ours, qnn=ours + 2 + gaps, gp=ours + gaps, linear=ours - 0.9 + gaps)

    half = stats.t.ppf(0.975, 3) * stats.sem(gaps) * np.sqrt(1 + 4 * 20 / 80)

    assert study.table.set_index("method").high["gp"] == pytest.approx(gaps.mean() + half)
    assert study.summary[2:] == [
        "A classical model wins: EVQKAN had a higher error than linear.",
        "EVQKAN had a lower error than qnn.",
        "Between EVQKAN and gp, no difference was found.",
    ]


def test_a_classical_win_and_a_raised_budget_are_not_hidden_on_a_device():
    plain = study_of(evqkan=[1.0, 2, 3, 4], gp=[1.0, 2.01, 3, 3.99])
    on_device = plain.results.assign(
        device_error=plain.results.exact_error + 1, budget=250, shots=900
    )
    on_device.loc[4:, ["device_error", "budget", "shots"]] = np.nan

    said = Study(on_device, plain.about.model_copy(update={"device": "emulator:ionq"})).summary

    assert "On the device, a classical model wins: EVQKAN had a higher error than gp." in said
    assert "bought EVQKAN 900" in said[-1]


def test_classes_are_told_from_amounts_and_a_method_that_cannot_fit_gets_a_row():
    labels = pd.cut(Y, 3, labels=["low", "middle", "high"]).astype(str)

    results = compare(X, labels, ["qnn", "constant"], **SMALL).results.groupby("method").first()

    assert results.exact_error["evqkan"] < results.exact_error["constant"]
    assert "classes" in results.status["qnn"]


def test_related_rows_stay_on_one_side(tmp_path):
    groups = np.arange(50) // 2
    compare(X, Y, ["constant"], groups=groups, folder=tmp_path, **SMALL)
    assert pd.read_csv(tmp_path / "splits.csv").groupby(groups).seed_0.nunique().max() == 1


@pytest.mark.parametrize(
    ("device", "prices"), [(EMERALD, None), ("rigetti", {"per_shot": "0.001", "per_task": "0.5"})]
)
def test_a_methods_price_is_what_estimate_cost_expects(aws, device, prices):
    work = {"device": device, "shots": 400, "copies": 2, "prices": prices}
    study = compare(X, Y, ["constant"], **work, **SMALL, max_cost=1000)
    expected = estimate_cost(None, 10, **work).expected
    assert study.results.query("method == 'evqkan'").price.tolist() == [float(expected)] * 2


def test_an_emulators_price_follows_the_users_rates():
    work = {"device": "emulator:rigetti", "shots": 400, "copies": 2, **SMALL}
    rates = {"rigetti.per_shot": "0.00085", "per_task": "0.6"}
    listed, doubled = (compare(X, Y, ["constant"], **work, prices=each) for each in (None, rates))
    assert doubled.results.price.sum() == pytest.approx(2 * listed.results.price.sum())
    assert listed.results.price.sum() > 0


def test_a_paid_study_is_priced_first_gives_equal_dollars_and_is_bought_once(aws):
    work = {"methods": ["qnn"], "device": "rigetti", "copies": 2, "shots": 400, **SMALL}
    with pytest.raises(CapError, match=r"4 paid runs.*no cap") as refusal:
        compare(X, Y, **work)
    cap = Decimal(str(refusal.value).split("max_cost=")[1].split()[0])
    with pytest.raises(CapError, match="Nothing was sent"):
        compare(X, Y, **work, max_cost=cap - 1)
    assert not aws.tasks
    aws.coin_flips = lambda task, circuit: task == 1

    first = compare(X, Y, **work, max_cost=cap).results
    second = compare(X, Y, **work, max_cost=cap).results
    bill = aws.bill
    third = compare(X, Y, **work).results

    assert first.status.tolist() == ["The chip failed during the run.", "ok", "ok", "ok"]
    assert second.device_error.tolist() == third.device_error.tolist()
    assert second.device_error.notna().all()
    assert second.bill.sum() == pytest.approx(float(bill))
    assert Ledger().spent == aws.bill == bill <= cap
    prices = second.pivot(index="seed", columns="method", values="price")
    np.testing.assert_allclose(prices.qnn, prices.evqkan, rtol=0.05)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"methods": ["svm"]}, "A method must be"),
        ({"methods": [3]}, "a name or a scikit-learn estimator"),
        ({"methods": [("gp", KNeighborsRegressor())]}, "Two methods"),
        ({"qubits": [2, 9]}, "qubits"),
        ({"layers": []}, "values of layers"),
        ({"seeds": 0}, "seeds"),
        ({"device": "ibm"}, "no device"),
        ({"groups": np.zeros(50)}, "group"),
    ],
)
def test_bad_work_is_refused_before_any_training(keywords, message):
    with pytest.raises(InputError, match=message):
        compare(X, Y, **keywords)


def test_the_command_prints_the_table_and_spares_a_folder_of_other_results(tmp_path, capsys):
    X.assign(y=Y).to_csv(table := tmp_path / "t.csv", index=False)
    command = ["compare", str(table), "--target=y", "--methods=linear", "--seeds=2", "--jobs=1"]

    assert main([*command, "--qubits=2,3", "-o", str(tmp_path / "study")]) == 0
    assert "evqkan (qubits 3)" in capsys.readouterr().out

    (tmp_path / "results.csv").write_text("mine")
    assert main([*command, "-o", str(tmp_path)]) == 1
    assert (tmp_path / "results.csv").read_text() == "mine"
