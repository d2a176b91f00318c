from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from braket_evqkan.comparison import figures, page
from braket_evqkan.comparison.study import About, Study, results_frame
from braket_evqkan.estimators.methods import FOR_TABLES
from tests.plots.test_report import Page

TARGET, OWN = "</title><i>$a^$ {{ 7 * 7 }}", "_=<script>$x^$"
SEEDS = range(3)


def error(method, qubits, layers, seed):
    """A made-up law, from which a test knows every point that should be drawn."""
    return {"evqkan": 2, "qnn": 5, OWN: 3}[method] + qubits / 10 + layers + seed * len(method) / 8


def made_up(qubits=(2,), layers=(1,), budgets=(None,), seeds=SEEDS, paid=False, refused=()):
    """The QNN always has four qubits, and the user's own method is classical."""
    rows = []
    for method, widths in [("evqkan", qubits), ("qnn", [4])]:
        for width, depth, budget, seed in product(widths, layers, budgets, seeds):
            exact = error(method, width, depth, seed)
            row = {"method": method, "kind": "quantum", "qubits": width, "layers": depth}
            row |= {"budget": budget, "seed": seed, "exact_error": exact, "status": "ok"}
            if method in refused:
                row["status"] = "<b>Too wide.</b>"
            elif budget:
                row |= {"device_error": exact + 100 / budget, "price": budget / 1000 + 0.1}
                row |= {"bill": 7 if paid else None, "coverage": 0.95, "shots": budget // depth}
            rows.append(row)
    own = {"method": OWN, "kind": "classical", "status": "ok"}
    rows += [own | {"seed": seed, "exact_error": error(OWN, 0, 0, seed)} for seed in seeds]
    about = About(
        target=TARGET,
        measure="RMSE",
        rows=100,
        test_rows=20,
        seeds=len(seeds),
        device=("rigetti" if paid else "emulator:rigetti") if budgets[0] else None,
        paid=paid,
        command="evqkan compare '<u>.csv'",
        versions={"numpy": "2.2"},
    )
    return Study(results_frame(rows), about)


def drawn(axes, method):
    colour = figures.COLOURS[[*FOR_TABLES, OWN].index(method)]
    lines = [line for line in axes.lines if line.get_color() == colour]
    return [np.array(line.get_xydata(), float) for line in lines]


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_the_page_holds_users_text_as_text_and_loads_nothing(tmp_path):
    found = Page(page.draw(made_up(budgets=[100], refused=["qnn"]), tmp_path))
    assert not found.tags & {"script", "i", "b", "u"}
    assert all(address.startswith("data:image/") for address in found.addresses)
    assert TARGET in found.words
    assert [OWN in picture for picture in found.pictures] == [True, True]
    assert ["qnn", "qubits 4, layers 1, budget 100", "0, 1, 2", "<b>Too wide.</b>"] in found.lines
    assert "not on a quantum computer" in found.words
    assert "bill" not in found.words
    assert not plt.get_fignums()


def test_a_paid_study_shows_its_price_and_bill(tmp_path):
    found = Page(page.draw(made_up(budgets=[200], paid=True), tmp_path))
    measured = [line for line in found.lines if line[0] == "qnn"][-1]
    assert measured[-4:] == ["95%", "200", "$0.30", "$7.00"]
    assert float(measured[4]) == pytest.approx(error("qnn", 4, 1, 1) + 0.5, abs=0.006)
    assert found.line("evqkan") == ["2", "1", f"{error('evqkan', 2, 1, 1):.2f}"]
    assert "on a quantum computer (rigetti)" in found.words
    assert "not on a quantum computer" not in found.words


def test_only_figures_that_apply_are_left(tmp_path):
    for name in ["dollars.png", "layers.png", "qubits.png", "mine.png"]:
        (tmp_path / name).write_text("old")
    found = Page(page.draw(made_up(qubits=[2, 3], seeds=[0]), tmp_path))
    left = {path.stem: path.read_bytes()[:4] for path in tmp_path.glob("*.png")}
    assert left == {"differences": b"\x89PNG", "qubits": b"\x89PNG", "mine": b"old"}
    assert "No result on this page comes from a quantum computer" in found.words
    assert "nan" not in found.words.split()


def test_a_study_in_which_everything_failed_still_has_a_page(tmp_path):
    study = made_up(layers=[1, 2])
    failed = Study(study.results.assign(exact_error=np.nan, status="No."), study.about)
    found = Page(page.draw(failed, tmp_path))
    assert (found.pictures, found.line(OWN)) == ([], ["0, 1, 2", "No."])


def test_differences_are_paired_by_seed():
    left, right = figures.differences(made_up()).axes
    own = np.array([error("qnn", 4, 1, seed) for seed in SEEDS])
    paired = own - [error("evqkan", 2, 1, seed) for seed in SEEDS]
    spread = paired.std(ddof=1) * np.sqrt(1 / 3 + 20 / 80)
    bar, mark = drawn(right, "qnn")
    np.testing.assert_allclose(bar[:, 0], stats.t.interval(0.95, 2, paired.mean(), spread))
    np.testing.assert_allclose(mark, [[paired.mean(), 1]])
    np.testing.assert_allclose(drawn(left, "qnn")[0][:, 0], own)
    assert left.get_yticklabels()[1].get_text() == "qnn"


def test_a_sweep_never_averages_over_another_setting():
    study = made_up(qubits=[2, 3], layers=[1, 2], budgets=[100, 400])
    panels = {axes.get_title(): axes for axes in figures.against_layers(study).axes}
    assert len(panels) == 2 + 4
    axes = panels["on emulator:rigetti, qubits 3, budget 400"]
    for method, width in [("evqkan", 3), ("qnn", 4)]:
        seeds, means = drawn(axes, method)
        expected = [[depth, error(method, width, depth, 1) + 0.25] for depth in (1, 2)]
        np.testing.assert_allclose(means, expected)
        assert len(seeds) == 6
    (level,) = drawn(axes, OWN)
    np.testing.assert_allclose(level[:, 1], error(OWN, 0, 0, 1))


def test_dollars_are_the_price_of_each_budget():
    (axes,) = figures.against_dollars(made_up(budgets=[400, 100])).axes
    exact = error("evqkan", 2, 1, 1)
    _, means = drawn(axes, "evqkan")
    np.testing.assert_allclose(means, [[0.2, exact + 1], [0.5, exact + 0.25]])


@pytest.mark.parametrize(("best", "scale"), [(0.01, "log"), (0, "linear")])
def test_every_seed_is_in_view_however_far_apart_the_errors_are(best, scale):
    study = made_up(qubits=[2, 3], budgets=[10])
    study.results.loc[0, "exact_error"] = best
    errors = study.results[["exact_error", "device_error"]]
    axes = [each.xaxis for each in figures.differences(study).axes[::2]]
    axes += [each.yaxis for each in figures.against_qubits(study).axes]
    for shared in (axes[:2], axes[2:]):
        ((found, low, high),) = {(axis.get_scale(), *axis.get_view_interval()) for axis in shared}
        assert (found, low < best, high > errors.max(axis=None)) == (scale, True, True)


def test_a_depth_figure_shows_the_shots_that_each_depth_got():
    exact, measured = figures.against_layers(made_up(layers=[1, 4], budgets=[4400])).axes
    assert not exact.texts[0].get_text()
    assert "evqkan: 4,400, 1,100\nqnn: 4,400, 1,100" in measured.texts[0].get_text()


@pytest.mark.parametrize("unit", [1e-5, 1, 1e3, 1e6])
@pytest.mark.parametrize("best", [0.002, 0.3, 3])
def test_no_tick_label_overprints_another(unit, best):
    study = made_up(budgets=[100, 40_000])
    study.results.loc[:5, "exact_error"] *= best / 3
    study.results[["exact_error", "device_error"]] *= unit
    for figure in (figures.differences(study), figures.against_dollars(study)):
        figure.draw_without_rendering()
        for axes in figure.axes:
            low, high = axes.get_xlim()
            shown = [t for t in axes.get_xticklabels() if low <= t.get_position()[0] <= high]
            boxes = [text.get_window_extent() for text in shown if text.get_text()]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_paper_gets_pdf_figures_and_a_latex_table_in_which_text_stays_text(tmp_path):
    page.draw(made_up(budgets=[100]), tmp_path)
    latex = (tmp_path / "tables.tex").read_text()
    assert (tmp_path / "dollars.pdf").read_bytes().startswith(b"%PDF")
    assert r"\_=\textless{}script\textgreater{}\$x\textasciicircum{}\$ & " in latex
    assert r"\{\{ 7 * 7 \}\}" in latex
    for table in latex.split("\n\n"):
        lines = [line for line in table.splitlines() if line.startswith("{}")]
        assert len(lines) == 4
        assert len({line.count(" & ") for line in lines}) == 1
