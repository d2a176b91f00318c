"""A short formula for a table's target, in the columns that a fitted model finds to matter."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LinearRegression

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.estimators.inputs import as_table
from braket_evqkan.estimators.trial import split_rows
from braket_evqkan.model import symbolic
from braket_evqkan.model.model import Table
from braket_evqkan.model.related import related_groups
from braket_evqkan.progress import quietly
from braket_evqkan.tables import Schema, find_columns, quote, quote_some
from braket_evqkan.training.fitting import Examples

MIN_ROWS = 10
# A column matters if shuffling it adds this share to the model's squared error.
_MATTERS = 0.02
# A model that misses this share of the variance may have missed a column, so it rules none out.
_POOR = 0.5


@dataclass(frozen=True)
class Formula:
    """A model of its own, fitted to the rows. It is not the network, and no device runs it.

    What `text` and `latex` show is what was scored, and what `predict` computes. Constants have as
    many digits as the rows need.

    Attributes:
        target: The name of what it predicts.
        held_out_rmse: Root-mean-square errors on `held_out_rows` rows that none was fitted to: of
            the "formula", the "model", a "linear" fit and a "constant". The formula's is NaN if it
            is undefined for one of those rows.
    """

    target: str
    held_out_rmse: dict[str, float]
    held_out_rows: int
    _law: symbolic.Law
    _schema: Schema = field(repr=False)

    @property
    def columns(self) -> list[str]:
        """The columns that the model chose. The formula need not use them all."""
        return [column.name for column in self._schema.columns]

    @property
    def expression(self) -> symbolic.Expression:
        """A SymPy expression in the user's units, with a symbol named for each column.

        A category is a symbol `column=category` that is 0 or 1. `legend` explains other symbols.
        """
        return self._law.expression

    @property
    def text(self) -> str:
        """The equation, with any name that is not one word in brackets."""
        return self._law.text(self.target)

    @property
    def latex(self) -> str:
        """The equation, for LaTeX with the amsmath package."""
        return self._law.latex(self.target)

    @property
    def legend(self) -> list[str]:
        """A sentence for each symbol whose value is not the number in the table's cell."""
        used, lines = {symbol.name for symbol in self._law.shape.free_symbols}, []
        for column in self._schema.columns:
            name, *seasons = column.feature_names
            if name in used and column.kind == "date":
                lines.append(f"{quote(name)} is in days since 1970-01-01 00:00 UTC.")
            if name in used and column.unit == "%":
                lines.append(f"{quote(name)} is a fraction, so 5% is 0.05.")
            if column.seasons and used.intersection(seasons):
                lines.append(
                    f"The season of {quote(name)} is an angle that is 0 on 1 January and grows by "
                    "pi/6 in each month."
                )
        return lines

    def predict(self, X: pd.DataFrame | ArrayLike) -> Array:
        """The formula's value for each row of `X`, a table like the model's. NaN if undefined."""
        return self._law(self._schema.encode(as_table(X)).values)

    def __str__(self) -> str:
        errors = ", ".join(f"{name} {error:.4g}" for name, error in self.held_out_rmse.items())
        equation = "\n".join([self.text, *self.legend])
        return (
            f"{equation}\n\n"
            f"Root-mean-square error on {self.held_out_rows:,} held-out rows: {errors}.\n"
            "The formula is a separate model, fitted to the rows. It is not what a device runs."
        )

    def _repr_latex_(self) -> str:
        return f"${self.latex}$"


def find_formula(
    estimator: BaseEstimator,
    examples: Examples,
    test: Examples | None,
    *,
    target: str | None,
    max_columns: int,
    max_seconds: float,
    seed: int,
) -> Formula:
    """`EVQKANRegressor.formula` describes the arguments."""
    max_columns = require_count(option("max_columns"), max_columns, 1, 100)
    seed = require_count(option("seed"), seed, 0, 2**32 - 1)
    if not isinstance(max_seconds, Real) or not 0 < max_seconds <= 86_400:
        raise InputError(
            f"{option('max_seconds')} must be above 0 and at most a day, not {max_seconds!r}."
        )
    if len(examples.y) < MIN_ROWS:
        raise InputError(f"A formula needs at least {MIN_ROWS} rows, not {len(examples.y)}.")
    names, schema = estimator.target_names_, estimator.model_.with_splines().schema
    number = _target_number(names, target)
    for each in filter(None, (examples, test)):
        if (count := each.y.size // len(each.y)) != len(names):
            raise InputError(f"y has {count} targets, and the model has {len(names)}.")

    def own(values: Array) -> Array:
        return values.reshape(len(values), -1)[:, number]

    with quietly():
        X, y, rival = schema.select(examples.table), examples.y, estimator
        if test:
            X_test, y_test = schema.select(test.table), test.y
            trusted = np.ones(len(y), bool)
        else:
            train, held = split_rows(related_groups(schema.encode(X).values, y), seed)
            X, y, X_test, y_test = X.iloc[train], y[train], X.iloc[held], y[held]
            rival = clone(estimator).fit(X, y)
            trusted = ~np.isin(np.arange(len(y)), rival.outliers_)
        schema = schema.keep(_mattering(rival, X, y, number, seed)[:max_columns])
        known, new = schema.encode(X), schema.encode(X_test).values
        by_model = own(rival.predict(X_test))
    # A median in place of a missing cell obeys no law.
    if (trusted & ~known.filled).sum() >= max(MIN_ROWS, len(y) / 2):
        trusted &= ~known.filled
    x, y, symbols = known.values[trusted], own(y)[trusted], schema.feature_names
    law = symbolic.search(x, y, symbols, seconds=max_seconds, seed=seed)
    scale = np.where(x.std(axis=0), x.std(axis=0), 1)
    predictions = {
        "formula": law(new),
        "model": by_model,
        "linear": LinearRegression().fit(x / scale, y).predict(new / scale),
        "constant": y.mean(),
    }
    errors = {k: float(np.sqrt(np.mean((v - own(y_test)) ** 2))) for k, v in predictions.items()}
    return Formula(names[number], errors, len(y_test), law, schema)


def _target_number(names: list[str], target: str | None) -> int:
    if target is None and len(names) > 1:
        raise InputError(
            f"A formula is for one target, and this model has {quote_some(names)}. "
            f"Name one with {option('target')}."
        )
    return 0 if target is None else find_columns(names, [target])[0]


def _mattering(estimator: BaseEstimator, X: Table, y: Array, number: int, seed: int) -> list[str]:
    """The columns that matter to one target, the most important first, and at least one."""
    model, rng = estimator.model_, np.random.default_rng(seed)
    rows = rng.permutation(np.resize(np.arange(len(y)), max(len(y), 2000)))[:5000]
    x, wanted = estimator.prepare(X).values[rows], y.reshape(len(y), -1)[rows, number]

    def error(shuffled: slice) -> float:
        mixed = x.copy()
        mixed[:, shuffled] = rng.permutation(x[:, shuffled])
        return np.mean((model.head.values(model.evaluate(mixed)[0])[:, number] - wanted) ** 2)

    intact, errors = error(slice(0)), {c.name: error(c.features) for c in model.schema.columns}
    first, *others = sorted(errors, key=errors.__getitem__, reverse=True)
    if intact > _POOR * wanted.var() > 0:
        return [first, *others]
    return [first, *(name for name in others if errors[name] > (1 + _MATTERS) * intact)]
