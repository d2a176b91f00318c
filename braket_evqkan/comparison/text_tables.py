"""A study's tables as text. The terminal, the page and the LaTeX file all show these."""

from collections.abc import Callable

import pandas as pd

from braket_evqkan.comparison.sentences import SETTING
from braket_evqkan.comparison.study import ERRORS, Study, with_classical
from braket_evqkan.display import TextTable, digits_for, where_run
from braket_evqkan.money import dollars, parse_amount

PAIRING = (
    "A method is held against EVQKAN at the same setting, or else at its default size, or the "
    "nearest to that, and the first budget. So are EVQKAN's other sizes."
)


def score_tables(study: Study, brief: bool = False) -> list[TextTable]:
    """The exact errors, and those on the device if there are any. `brief` ones fit a paper."""
    about, tables = study.about, []
    means = f"the {about.measure} for {about.target} on held-out rows, as a mean over the splits"
    # The best method's error sets the digits, so that close rivals can be told apart.
    errors = study.table["exact_error"]
    show = digits_for(errors[errors > 0].nsmallest(1))
    for error, prefix in ERRORS.items():
        if (table := scored(study, error)).empty:
            continue
        paired = table[[f"{prefix}{name}" for name in ("difference", "low", "high")]]
        differences, lows, highs = (
            _cells(c.mask(table["is_reference"]), show) for _, c in paired.items()
        )
        columns = _settings(table, settings_of(error)) | {
            about.measure: _cells(table[error], show),
            "minus EVQKAN's": differences,
            "95% interval": [
                low and f"{low} to {high}" for low, high in zip(lows, highs, strict=True)
            ],
        }
        if prefix and about.device:
            where = where_run(about.device, paid=about.paid)
            caption = f"With shots {where}: {means}. Classical methods take none."
            more = {"coverage": _cells(table["coverage"], "{:.0%}".format)} | _spending(table)
        else:
            caption = f"Exact, with no shots and no noise: {means}."
            more = {
                "in training": _cells(table["training_error"], show),
                "parameters": _cells(table["n_params"], _count),
                "entanglement, bits": _cells(table["entanglement"], "{:.3f}".format),
                "seconds to fit": _cells(table["fit_seconds"], "{:,.1f}".format),
            }
        kept = ("shots", "price", "in training", "parameters") if brief else more
        tables.append(
            TextTable.of(caption, columns | {name: more[name] for name in kept if name in more})
        )
    return tables


def price_table(study: Study) -> TextTable:
    table = study.table.dropna(subset="shots")
    seeds = {"all seeds": _cells(table["price"] * (study.about.seeds - table["failed"]), _dollars)}
    caption = "The expected price of each method for one seed and for all, each as a run by itself."
    return TextTable.of(caption, _settings(table, SETTING[1:]) | _spending(table) | seeds)


def failure_table(study: Study) -> TextTable:
    failed = study.results[study.results["status"] != "ok"]
    cells = [
        [method, setting_words(rows[SETTING[1:]].iloc[0]), ", ".join(map(str, rows["seed"])), why]
        for (method, *_, why), rows in failed.groupby(
            [*SETTING, "status"], sort=False, dropna=False
        )
    ]
    return TextTable("", ["method", "setting", "seeds", "why"], cells)


def scored(study: Study, error: str) -> pd.DataFrame:
    """The lines of the study's table that have this error, each once."""
    table = with_classical(study.table) if study.table[error].notna().any() else study.table
    return table.dropna(subset=error).drop_duplicates(["method", *settings_of(error)])


def settings_of(error: str) -> list[str]:
    """The exact error is the same for every budget."""
    return SETTING[1 : 4 if ERRORS[error] else 3]


def setting_words(setting: pd.Series) -> str:
    """Words for those of the settings that have a value.

    >>> setting_words(pd.Series({"qubits": 3, "layers": None, "budget": 1000}))
    'qubits 3, budget 1,000'
    """
    return ", ".join(f"{name} {_count(value)}" for name, value in setting.dropna().items())


def _settings(table: pd.DataFrame, names: list[str]) -> dict[str, list[str]]:
    return {"method": [*table["method"]]} | {name: _cells(table[name], _count) for name in names}


def _spending(table: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "two-qubit gates": _cells(table["two_qubit_gates"], _count),
        "shots": _cells(table["shots"], _count),
        "price": _cells(table["price"], _dollars),
        "bill": _cells(table["bill"], _dollars),
    }


def _cells(values: pd.Series, show: Callable[[float], str]) -> list[str]:
    return ["" if pd.isna(value) else show(value) for value in values]


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _dollars(value: float) -> str:
    # A mean of floats may lie a hair above a whole cent, which would then be rounded up.
    return dollars(parse_amount("price", round(value, 8)))
