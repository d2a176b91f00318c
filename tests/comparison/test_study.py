"""`compare`: fair splits, honest words, equal dollars, and the folder."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from braket_evqkan import InputError, Study, analyse_record, compare, estimate_cost, load
from braket_evqkan.cli.main import main
from braket_evqkan.comparison.study import About, results_frame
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
        "Between EVQKAN and gp, no difference was found, but the intervals are too wide to tell. "
        "More seeds would help.",
    ]


def test_a_classical_win_and_a_raised_budget_are_not_hidden_on_a_device():
    plain = study_of(evqkan=[1.0, 2, 3, 4], gp=[1.0, 2.01, 3, 3.99])
    on_device = plain.results.assign(
        device_error=plain.results.exact_error + 1, budget=250, shots=900
    )
    on_device.loc[4:, ["device_error", "budget", "shots"]] = np.nan

    said = Study(on_device, plain.about.model_copy(update={"device": "emulator:ionq"})).summary

    assert "On the device, a classical model wins: EVQKAN had a higher error than gp." in said
    [with_shots] = [sentence for sentence in said if "with shots" in sentence]
    assert with_shots.endswith("evqkan had the lowest error, 3.50.")
    assert "bought EVQKAN 900" in said[-1]


def test_classes_are_stratified_and_scored_as_scikit_learn_scores_them(tmp_path):
    labels = pd.Series(np.select([Y.rank() <= 5, Y.rank() <= 30], ["rare", "low"], "high"))

    study = compare(X, labels, ["linear", "constant"], shots=500, folder=tmp_path, **SMALL)

    written = pd.read_csv(tmp_path / "predictions.csv").query("method == 'evqkan' and seed == 1")
    found = pd.read_csv(tmp_path / "results.csv").query("method == 'evqkan' and seed == 1").iloc[0]
    assert written.actual.value_counts().to_dict() == {"low": 5, "high": 4, "rare": 1}
    for at in ("exact", "device"):
        chances = written.filter(like=f"{at}_probability_").dropna(axis=1)
        assert found[f"{at}_log_loss"] == pytest.approx(metrics.log_loss(written.actual, chances))
        balanced = metrics.balanced_accuracy_score(written.actual, written[at])
        assert found[f"{at}_balanced_accuracy"] == pytest.approx(balanced)
    assert written.stderr.gt(0).all()
    assert study.about.constant_error == study.table.set_index("method").exact_error["constant"]
    with pytest.raises(InputError, match="is a regressor, and the target holds classes"):
        compare(X, labels, [KNeighborsRegressor()])


def test_amounts_are_scored_as_scikit_learn_scores_them_and_print_in_full(tmp_path):
    study = compare(X, 30_000 * Y, ["linear"], folder=tmp_path, **SMALL)

    written = pd.read_csv(tmp_path / "predictions.csv").query("seed == 0").groupby("method")
    found = pd.read_csv(tmp_path / "results.csv").query("seed == 0").set_index("method")
    for method, rows in written:
        assert found.exact_r2[method] == pytest.approx(metrics.r2_score(rows.actual, rows.exact))
        assert found.exact_mae[method] == pytest.approx((rows.actual - rows.exact).abs().mean())
    assert re.search(r"lowest error, \d,\d{3}\.$", study.summary[1])


@pytest.mark.parametrize("table", range(8))
def test_an_interval_on_random_labels_is_no_narrower_than_the_test_rows_allow(table):
    labels = np.random.default_rng(table).choice(["yes", "no"], 50)
    others = compare(X, labels, ["linear", "constant"], **SMALL).table.query("method != 'evqkan'")
    assert (others.high - others.low).min() > 2 / 10
    assert ((others.low < 0) & (others.high > 0)).all()


def test_a_tie_has_no_winner_and_beating_a_constant_is_no_win():
    study = study_of(evqkan=[1.0, 2], gp=[2.0, 1], qnn=[9.0, 10])
    said = Study(study.results, study.about.model_copy(update={"constant_error": 10.0})).summary
    assert said[1] == "Computed exactly, evqkan and gp tied for the lowest error, 1.50."
    assert "qnn did little or no better" in said[-1]
    assert not any("lower error than" in sentence for sentence in said)


def test_lost_rows_are_counted_and_said():
    study = compare(X, Y, ["constant"], layers=3, shots=1, seeds=4, jobs=1)
    ours = study.results.query("method == 'evqkan' and lost_rows > 0")
    assert len(ours)
    assert ours.status.str.contains("No shot survived").all()
    assert (ours.coverage.fillna(0) <= 1 - ours.lost_rows / 10 + 1e-9).all()
    assert any("No shot survived" in sentence for sentence in study.summary)


def test_the_page_has_fits_notes_and_real_values_are_kept(tmp_path):
    X.assign(a=X.a.mask(X.index < 6, -999), y=Y).to_csv(table := tmp_path / "t.csv", index=False)
    command = ["compare", str(table), "--target=y", "--methods=linear", "--seeds=1", "--jobs=1"]
    for options, is_missing in [([], True), (["--real-values=-999"], False)]:
        assert main([*command, *options, "-o", str(tmp_path / "study")]) == 0
        assert ("read as missing" in (tmp_path / "study/index.html").read_text()) == is_missing
        model = load(tmp_path / "study/models/evqkan-3q-1l-seed0.json")
        assert bool(model.schema_.missing) == is_missing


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


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"methods": ["forest"]}, "A method must be"),
        ({"methods": [3]}, "a name or a scikit-learn estimator"),
        ({"methods": [("gp", KNeighborsRegressor())]}, "Two methods"),
        ({"qubits": [2, 9]}, "qubits"),
        ({"layers": []}, "values of layers"),
        ({"methods": [KNeighborsClassifier()]}, "is a classifier, and the target holds amounts"),
        ({"dry_run": True}, "Give device"),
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

    assert main([*command, "--qubits=2,3", "--shots=2,500", "-o", str(tmp_path / "study")]) == 0
    assert "EVQKAN means evqkan (qubits 3)" in " ".join(capsys.readouterr().out.split())
    assert set(Study.read(tmp_path / "study").results.budget.dropna()) == {2500}

    (tmp_path / "results.csv").write_text("mine")
    assert main([*command, "-o", str(tmp_path)]) == 1
    assert (tmp_path / "results.csv").read_text() == "mine"
