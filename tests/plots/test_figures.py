from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import num2date
from scipy.interpolate import BSpline

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, estimate_cost, plots
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Z95
from tests.tables.samples import evqkan, plants, saved

TABLE = plants()
X = TABLE[["noise", "soil", "heat"]]
Y = TABLE[["height"]].assign(depth=-TABLE["heat"])
LABELS = pd.cut(TABLE["heat"], [0, 16, 24, 40], labels=["$x_$", "_mild", "hot"]).astype(str)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def regressor():
    return EVQKANRegressor().fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return EVQKANClassifier().fit(X, LABELS)


def test_effects_are_the_partial_dependence_in_the_users_units(regressor):
    figure = plots.plot_effects(regressor, X)
    assert [axes.get_xlabel() for axes in figure.axes] == ["heat", "soil", "noise"] * 2
    assert [axes.get_ylabel() for axes in figure.axes[::3]] == ["height", "depth"]
    heat, height = figure.axes[0].lines[0].get_data()
    assert (heat[0], heat[-1]) == (X["heat"].min(), X["heat"].max())
    assert np.polyfit(heat, height, 1)[0] == pytest.approx(2, abs=0.1)
    expected = [regressor.predict(X.assign(heat=value)).mean(axis=0) for value in heat[::20]]
    drawn = [axes.lines[0].get_ydata()[::20] for axes in figure.axes[::3]]
    np.testing.assert_allclose(np.transpose(drawn), expected)
    assert [tick.get_text() for tick in figure.axes[1].get_xticklabels()] == ["clay", "sand"]
    assert np.diff(figure.axes[1].lines[0].get_ydata()) == pytest.approx(-10, abs=1)


def test_without_rows_the_effect_is_that_on_a_typical_row(classifier):
    [axes] = plots.plot_effects(classifier, columns=["Heat"], only=["hot"]).axes
    heat, chance = axes.lines[0].get_data()
    typical = pd.DataFrame(
        {"heat": heat, "noise": X["noise"].median(), "soil": X["soil"].mode()[0]}
    )
    np.testing.assert_allclose(chance, classifier.predict_proba(typical)[:, 2])


def test_dates_constants_and_wide_tables():
    wide = pd.DataFrame(np.random.default_rng(0).random((120, 14))).add_prefix("n")
    wide = wide.assign(day=pd.date_range("2024-01-01", periods=120), fixed=1.0)
    model = EVQKANRegressor(max_iter=30).fit(wide, np.arange(120.0))
    figure = plots.plot_effects(model, wide)
    assert "12 of 16 columns" in figure.get_suptitle()
    assert num2date(figure.axes[0].lines[0].get_xydata()[-1, 0]).strftime("%F") == "2024-04-29"
    [axes] = plots.plot_effects(model, wide, columns=["fixed"]).axes
    assert axes.lines[0].get_xdata().tolist() == [1]
    assert plots.plot_boundary(model, wide).axes[0].get_xlabel() == "day"


def test_splines_are_those_of_the_parameters():
    model = EVQKANRegressor.paper(n_layers=2, max_iter=1).fit(X[["noise"]], X["noise"])
    model.params_ = np.random.default_rng(0).normal(size=model.params_.shape)
    figure = plots.plot_splines(model, layer=2)
    assert figure.axes[3].get_xlabel() == "(⟨Z0⟩ + 1) / 2"
    x, drawn = figure.axes[3].lines[1].get_data()
    knots = np.r_[0, 0, 0, np.linspace(0, 1, 6), 1, 1, 1]
    coefficients = model.params_.reshape(2, 4, 8, 4)[1, 3, :, 1]
    np.testing.assert_allclose(drawn, BSpline(knots, coefficients, 3)(x), atol=1e-12)


def test_predictions_carry_the_results_error_bars(regressor):
    result = regressor.run(X, shots=500, seed=1, sample=20)
    [axes] = plots.plot_predictions(regressor, X, Y, result=result, only=["depth"]).axes
    dots, _, [bars] = axes.containers[0]
    np.testing.assert_allclose(dots.get_xydata().T, [Y["depth"][result.rows], result.values[:, 1]])
    heights = [top[1] - bottom[1] for bottom, top in bars.get_segments()]
    np.testing.assert_allclose(heights, 2 * Z95 * result.stderr[:, 1])


def test_a_classifiers_predictions_are_counted(classifier):
    actual = LABELS.replace("hot", "_mild")
    result = classifier.run(X, shots=1000, seed=0)
    counts = plots.plot_predictions(classifier, X, actual).axes[0].images[0].get_array()
    np.testing.assert_array_equal(counts[:, :2], pd.crosstab(result.values, actual))


def test_each_region_is_where_its_class_is_predicted(classifier):
    [axes] = plots.plot_boundary(classifier, X, LABELS).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("noise", "heat")
    regions = [region.get_paths()[0] for region in axes.collections[:3]]
    inside = [region.contains_points([(0.5, 12), (0.5, 20), (0.5, 28)]) for region in regions]
    np.testing.assert_array_equal(inside, np.eye(3))


def test_importance_and_history(regressor):
    [axes] = plots.plot_importance(regressor, X, Y).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["noise", "soil", "heat"]
    assert axes.patches[0].get_width() == pytest.approx(0, abs=0.02)
    [axes] = plots.plot_history(regressor).axes
    assert list(axes.lines[0].get_ydata()) == [entry["loss"] for entry in regressor.history_]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("effects", {"columns": ["colour"]}, "no column 'colour'"),
        ("effects", {"only": ["width"]}, "predicts 'height', 'depth', not 'width'"),
        ("splines", {"layer": 2}, "layer must be"),
        ("boundary", {"columns": ["heat", "soil"]}, "two columns of numbers"),
    ],
)
def test_impossible_figures_are_explained(regressor, kind, options, message):
    with pytest.raises(InputError, match=message):
        getattr(plots, f"plot_{kind}")(regressor, **options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    table = X.rename(columns={"heat": "$a^$"}).assign(label=LABELS)
    EVQKANClassifier(max_iter=30).fit(table.iloc[:, :3], table["label"]).save(folder / "m.json")
    return folder / "m.json", saved(table, folder / "data.csv")


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("effects", {"$a^$", "$x_$", "_mild"}),
        ("boundary", {"$a^$", "$x_$", "_mild"}),
        ("predictions", {"$x_$"}),
        ("importance", {"$a^$"}),
        ("curve", {"$a^$", "probability of $x_$"}),
        ("residuals", {"exact probability of $x_$"}),
        ("splines", {"$a^$"}),
    ],
)
def test_the_command_keeps_labels_as_text(files, tmp_path, kind, labels):
    with plt.rc_context({"svg.fonttype": "none"}):
        done = evqkan("plot", *files, "--kind", kind, "-o", tmp_path / "f.svg")
    assert done.status == 0, done.err
    texts = ElementTree.parse(tmp_path / "f.svg").iterfind(".//{*}text")
    assert labels <= {text.text for text in texts}


def test_the_commands_formats_and_refusals(files, tmp_path):
    model = files[0]
    evqkan("plot", model, "--kind", "history")
    assert model.with_name("m-history.png").read_bytes().startswith(b"\x89PNG")
    evqkan("plot", model, "--kind", "history", "-o", tmp_path / "f.PDF")
    assert (tmp_path / "f.PDF").read_bytes().startswith(b"%PDF")
    assert ".png, .pdf or .svg" in evqkan("plot", model, "-o", tmp_path / "f.doc").err
    assert "also an input" in evqkan("plot", model, "-o", model).err
    assert "needs DATA" in evqkan("plot", model, "--kind", "importance").err
    assert "does not apply" in evqkan("plot", model, "--shots", 10).err


@pytest.fixture(scope="module")
def recorded(regressor, tmp_path_factory):
    """A pilot on an emulator, and its record."""
    record = tmp_path_factory.mktemp("record") / "run.json"
    return regressor.run(X, "emulator:ionq", 2000, seed=2, sample=12, record=record), record


def dots_and_bars(axes, number=0):
    dots, _, [bars] = axes.containers[number]
    return *dots.get_data(), np.array([np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()])


def test_a_record_finds_its_rows_in_a_table_that_was_sorted_and_cut(regressor, recorded):
    result, record = recorded
    rest = X.drop(index=result.rows[0]).sort_values("heat")
    figure = plots.plot_predictions(regressor, rest, Y.loc[rest.index], record=record)
    actual, measured, _ = dots_and_bars(figure.axes[0])
    np.testing.assert_allclose(actual, Y["height"][result.rows[1:]])
    np.testing.assert_allclose(measured, result.values[1:, 0])
    assert "11 of 12 rows" in figure.get_suptitle()
    assert "on an emulator (emulator:ionq)" in figure.get_supxlabel().replace("\n", " ")


def test_a_run_of_other_rows_or_another_model_is_refused(regressor, classifier, recorded):
    result, record = recorded
    with pytest.raises(InputError, match="record of another model"):
        plots.plot_curve(classifier, record=record)
    with pytest.raises(InputError, match="of other rows"):
        plots.plot_residuals(regressor, X[::-1], Y[::-1], result=result)
    with pytest.raises(InputError, match="No row of the run"):
        plots.plot_predictions(regressor, X.assign(noise=0.123), Y, record=record)
    with pytest.raises(InputError, match="Draw one run"):
        plots.plot_curve(regressor, record=record, shots=10)


def test_a_scan_is_drawn_on_its_curves_from_the_record_alone(regressor, tmp_path):
    scan = pd.DataFrame({"heat": [12.0, 20, 28, 900] * 2, "soil": np.repeat(["clay", "sand"], 4)})
    scan["noise"] = 0.5
    result = regressor.run(scan, shots=500, seed=0, record=tmp_path / "run.json")
    above, below = plots.plot_curve(regressor, record=tmp_path / "run.json", only=["height"]).axes
    lines = [line for line in above.lines if line.get_label() == "exact model"]
    for number, (soil, line) in enumerate(zip(["clay", "sand"], lines, strict=True)):
        heat, height = line.get_data()
        on_line = pd.DataFrame({"heat": heat, "soil": soil, "noise": 0.5})
        np.testing.assert_allclose(height, regressor.predict(on_line)[:, 0])
        rows = 4 * number + np.arange(3)  # The record cannot tell where 900 lay.
        expected = [[12, 20, 28], result.values[rows, 0], Z95 * result.stderr[rows, 0]]
        np.testing.assert_allclose(dots_and_bars(above, number), expected)
        gaps = (result.values - result.exact)[rows, 0]
        np.testing.assert_allclose(dots_and_bars(below, number)[1], gaps)
    assert above.get_legend().get_texts()[-1].get_text() == "soil = sand"


def test_rows_that_differ_in_other_columns_get_no_line(classifier):
    figure = plots.plot_curve(classifier, X, LABELS, only=["hot"])
    [exact] = [line for line in figure.axes[0].lines if line.get_label() == "exact model"]
    assert exact.get_linestyle() == "None"
    np.testing.assert_allclose(exact.get_data(), [X["heat"], classifier.predict_proba(X)[:, 2]])


def test_residuals_keep_the_runs_error_apart_from_the_models(regressor, recorded):
    result, record = recorded
    of_run, of_model = plots.plot_residuals(regressor, X, Y, record=record, only=["depth"]).axes
    exact = regressor.predict(X)[result.rows, 1]
    gaps, bars = result.values[:, 1] - exact, Z95 * result.stderr[:, 1]
    np.testing.assert_allclose(dots_and_bars(of_run), [exact, gaps, bars])
    np.testing.assert_allclose(dots_and_bars(of_model)[1], Y["depth"][result.rows] - exact)
    assert f"RMS {np.sqrt(np.mean(gaps**2)):.3g}; {sum(abs(gaps) <= bars)} " in of_run.get_title()


def test_prices_are_those_of_the_estimate_for_the_runs_rows(regressor, recorded):
    result, record = recorded
    [axes] = plots.plot_price(regressor, record=record, devices=["ionq"]).axes
    price, precision = axes.lines[0].get_xydata()[2]
    estimate = estimate_cost(regressor, X.iloc[result.rows], "ionq", precision=precision)
    assert price == float(estimate.expected)
    worst = np.sqrt(((result.values - result.exact) ** 2).mean(axis=0)).max()
    assert axes.lines[-1].get_ydata()[0] == pytest.approx(worst)
    with pytest.raises(InputError, match="local is free"):
        plots.plot_price(regressor, X, devices=["local"])


def test_the_command_draws_from_a_record_and_spares_it(files, tmp_path):
    record = tmp_path / "run.svg"
    assert evqkan("predict", *files, "--shots", 200, "--record", record).status == 0
    assert evqkan("plot", files[0], "--record", record).status == 0
    assert files[0].with_name("m-curve.png").exists()
    assert "also an input" in evqkan("plot", files[0], "--record", record, "-o", record).err
    assert "or a run's --record" in evqkan("plot", files[0], "--kind", "residuals").err
