"""What a study's figures support, in sentences that claim no more."""

from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd
from pydantic import Field

from braket_evqkan.display import digits_for, where_run
from braket_evqkan.documents import Stored
from braket_evqkan.money import dollars

REFERENCE = "evqkan"
SETTING = ["method", "qubits", "layers", "budget"]
# A difference of this share of an error is one that a reader cares about.
NOTABLE = 0.1
# Beyond so many seeds, an interval is within a tenth of the narrowest that the table allows.
ENOUGH_SEEDS = 30


class About(Stored):
    """What was compared. `measure` names the error, and `test_rows` are held out for each seed.

    Attributes:
        methods: A description of each.
        notes: What `fit` says of the table.
        constant_error: The mean error of one answer for all rows.
        expected, at_most: The price of all that the device runs, as one run.
        run, bill: A paid study's run in the ledger, and what that has cost.
        unfinished: Whether results are missing that a repeat would buy.
    """

    target: str
    measure: str
    rows: int
    test_rows: int
    seeds: int
    device: str | None
    paid: bool
    command: str
    versions: dict[str, str]
    methods: dict[str, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    constant_error: float | None = None
    expected: Decimal | None = None
    at_most: Decimal | None = None
    run: str | None = None
    bill: Decimal | None = None
    unfinished: bool = False


def summary(about: About, results: pd.DataFrame, table: pd.DataFrame) -> list[str]:
    """`results` and `table` are a `Study`'s."""
    sentences = [
        f"Each method predicted {about.target} for {about.test_rows:,} held-out rows of "
        f"{about.rows:,}, on {about.seeds} random split{'s' * (about.seeds > 1)}. The error is "
        f"the {about.measure}."
    ]
    exact = _named(table.drop_duplicates(SETTING[:3]), SETTING[1:3]).dropna(subset="exact_error")
    if len(exact):
        sentences += [
            f"Computed exactly, {_lowest(exact, 'exact_error')}",
            *_verdicts(about, exact, ""),
        ]
    if about.constant_error and len(
        weak := exact[_is_weak(about, exact) & (exact["method"] != "constant")]
    ):
        sentences.append(
            f"One answer for all rows has an error of {_shown(about.constant_error)}, and "
            f"{listed(weak['name'])} did little or no better. To beat that is no win."
        )
    if about.device and table["device_error"].notna().any():
        on_device = table[table["device_error"].notna() | (table["kind"] == "classical")]
        named = _named(on_device, SETTING[1:]).drop_duplicates([*SETTING[:3], "shots"])
        quantum, where = named[named["kind"] == "quantum"], where_run(about.device, paid=about.paid)
        sentences.append(
            f"Of the quantum methods with shots {where}, {_lowest(quantum, 'device_error')}"
        )
        sentences += _verdicts(about, named, "device_")
        ours = table[table["is_reference"]]
        sentences += [
            f"For the price of {row.budget:,.0f} shots some method could not have run, so all "
            f"got more, which bought EVQKAN {row.shots:,.0f}."
            for row in ours[ours["shots"] > ours["budget"]].itertuples()
        ]
    if (table["layers"][table["method"] == "unentangled"] > 1).any():
        sentences.append("With more than one layer, unentangled still has some entanglement.")
    for method, rows in results.groupby("method", sort=False):
        if len(failed := rows[rows["status"] != "ok"]):
            count = f"{len(failed)} of its {len(rows)} runs"
            sentences.append(f"{method} has no full result in {count}: {failed['status'].iloc[0]}")
    return sentences + on_money(about)


def on_money(about: About) -> list[str]:
    if about.expected is None:
        return []
    price = f"{dollars(about.expected)} expected"
    if about.at_most and about.at_most > about.expected:
        price += f", and at most {dollars(about.at_most)}"
    if about.bill is None:
        device = about.device if about.paid else "the real device"
        return [f"As one run on {device}, the study comes to {price}. Nothing was paid."]
    rest = " It is unfinished, and the same command buys what is missing." * about.unfinished
    return [f"The whole bill is {dollars(about.bill)}, for run {about.run} ({price}).{rest}"]


def _lowest(table: pd.DataFrame, error: str) -> str:
    least = table[error].min()
    best = table["name"][np.isclose(table[error], least, rtol=1e-9, atol=0)]
    verb = "tied for" if len(best) > 1 else "had"
    return f"{listed(best)} {verb} the lowest error, {_shown(least)}."


def _verdicts(about: About, table: pd.DataFrame, prefix: str) -> list[str]:
    """On the differences whose columns begin with `prefix`."""
    if about.seeds < 2:
        return ["One seed gives no interval, so no difference can be told from chance."] * (
            not prefix
        )
    others = table[table[f"{prefix}low"].notna() & ~table["is_reference"]]
    low, high, classical = (
        others[f"{prefix}low"],
        others[f"{prefix}high"],
        others["kind"] == "classical",
    )
    better, worse, ours = high < 0, low > 0, table[table["is_reference"]]
    unsure = ~better & ~worse
    wide = unsure & (
        high - low > 2 * NOTABLE * ours["device_error" if prefix else "exact_error"].max()
    )
    more = "seeds" if about.seeds < ENOUGH_SEEDS else "rows"
    sentences = []
    for rows, words in [
        (better & classical, "a classical model wins: EVQKAN had a higher error than {}."),
        (better & ~classical, "EVQKAN had a higher error than {}."),
        (worse & ~_is_weak(about, others), "EVQKAN had a lower error than {}."),
        (unsure & ~wide, "between EVQKAN and {}, no difference was found."),
        (
            wide,
            "between EVQKAN and {}, no difference was found, but the intervals are too wide to "
            f"tell. More {more} would help.",
        ),
    ]:
        if rows.any():
            said = "On the device, " * bool(prefix) + words.format(listed(others["name"][rows]))
            sentences.append(said[0].upper() + said[1:])
    sentences += [
        f"Where a method shares no setting with it, EVQKAN means {name}."
        for name in ours["name"][:1]
        if name != REFERENCE and sentences
    ]
    return sentences


def _is_weak(about: About, table: pd.DataFrame) -> pd.Series:
    """Which methods hardly beat the constant, even computed exactly."""
    return table["exact_error"] > (1 - NOTABLE) * (about.constant_error or np.inf)


def _named(table: pd.DataFrame, settings: list[str]) -> pd.DataFrame:
    """With a `name` for each line: its method, and those of the `settings` that were swept."""
    swept = table.groupby("method")[settings].nunique() > 1
    details = [
        ", ".join(f"{name} {row[name]:,.0f}" for name in settings if swept[name][row["method"]])
        for row in table.to_dict("records")
    ]
    return table.assign(
        name=[f"{m} ({d})" if d else m for m, d in zip(table["method"], details, strict=True)]
    )


def _shown(error: float) -> str:
    return digits_for([error])(error) if error else "0"


def listed(names: Iterable[str]) -> str:
    """As a sentence lists them.

    >>> listed("a"), listed("abc")
    ('a', 'a, b and c')
    """
    *first, last = names
    return " and ".join(filter(None, [", ".join(first), last]))
