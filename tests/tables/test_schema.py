import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.tables import Schema
from braket_evqkan.tables.cells import read_number, suspect_codes

TABLE = pd.DataFrame(
    {
        "Bill Length": [1.0, 2.5, None, 10.0, 4.0, 3.0],
        "sex": ["male", "female", "male", None, "Male ", "female"],
        "island": ["b", "a", "c", "c", "c", "a"],
        "seen": [f"1970-01-0{day}" for day in range(1, 7)],
    }
)
ENCODED = [
    [1, 1, 0, 1, 0, 0],
    [2.5, 0, 1, 0, 0, 1],
    [3, 1, 0, 0, 1, 2],
    [10, 1, 0, 0, 1, 3],
    [4, 1, 0, 0, 1, 4],
    [3, 0, 1, 0, 0, 5],
]


def one_column(cells, name="c"):
    table = pd.DataFrame({name: cells})
    return Schema.learn(table).encode(table).values


def test_numbers_text_dates_and_gaps():
    schema = Schema.learn(TABLE)
    encoded = schema.encode(TABLE)
    assert schema.feature_names[1:5] == ["sex=male", "island=a", "island=b", "island=c"]
    assert encoded.values.tolist() == ENCODED
    assert np.flatnonzero(encoded.filled).tolist() == [2, 3]
    assert "'Bill Length' is empty in row 2: used the training median, 3." in encoded.notes[0]
    assert "Column 'sex': read 'Male' as 'male'." in schema.notes


def test_order_case_spaces_and_extra_columns_do_not_matter():
    other = TABLE.iloc[:, ::-1].rename(columns={"Bill Length": " bill_length"}).assign(y="?!")
    assert Schema.learn(TABLE).encode(other).values.tolist() == ENCODED


def test_columns_that_differ_only_in_case_stay_apart():
    schema = Schema.learn(pd.DataFrame({"t": [1, 2], "T": [3, 4]}))
    assert schema.encode(pd.DataFrame({"T": [5], "t": [6]})).values.tolist() == [[6, 5]]
    with pytest.raises(InputError, match="no column 't'"):
        schema.encode(pd.DataFrame({"T": [5]}))


def test_a_missing_or_doubled_column_is_named():
    with pytest.raises(InputError, match=r"no column 'island'.*Is 'islands' meant"):
        Schema.learn(TABLE).encode(TABLE.rename(columns={"island": "islands"}))
    with pytest.raises(InputError, match="2 columns are named 'sex'"):
        Schema.learn(TABLE[["sex", "sex"]])


def test_an_unseen_category_is_flagged_and_read_as_the_commonest():
    encoded = Schema.learn(TABLE).encode(TABLE.iloc[:2].assign(island=["A", "z"]))
    assert encoded.values[:, 2:5].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert encoded.unseen.tolist() == [False, True]
    assert "new category ('z') in row 1: used 'c'" in encoded.notes[0]


def test_rare_categories_are_pooled_and_frequent_gaps_are_a_category():
    cells = [f"k{i}" for i in range(32)] * 3 + ["rare", "rarer"] + [None] * 10
    schema = Schema.learn(pd.DataFrame({"c": cells}))
    values = schema.encode(pd.DataFrame({"c": ["rare", "new", None, "k7"]})).values
    assert values.shape == (4, 34)
    names = [schema.feature_names[i] for i in values.argmax(axis=1)]
    assert names == ["c=(other)", "c=(other)", "c=(missing)", "c=k7"]


@pytest.mark.parametrize(("recurring", "features"), [(70, 70), (100, 100), (130, 101)])
def test_recurring_categories_are_kept_up_to_a_hundred(recurring, features):
    table = pd.DataFrame({"c": [f"k{i}" for i in range(recurring)] * 2})
    assert Schema.from_json(Schema.learn(table).to_json()).n_features == features


def test_short_codes_keep_their_case_and_none_is_a_word():
    assert one_column(["AA", "Aa", "aa", "None", "Na"] * 2).shape == (10, 5)


def test_categories_match_however_another_file_typed_them():
    table = pd.DataFrame({"zip": pd.Categorical(["007", "010"]), "on": [True, False]})
    encoded = Schema.learn(table).encode(pd.DataFrame({"zip": [10.0, 7.0], "on": ["FALSE", 1]}))
    assert encoded.values.tolist() == [[1, 0], [0, 1]]
    assert not encoded.unseen.any()


@pytest.mark.parametrize(
    ("name", "cells", "used", "noted"),
    [
        ("PassengerId", [9, 104, 33, 71, 250, 6], False, True),
        ("Unnamed: 0", range(6), False, True),
        ("No.", range(1, 7), False, True),
        ("id", ["1", "2", "3", "4", "5", "5b"], False, True),
        ("name", list("uvwxyz"), False, True),
        ("blank", [None] * 6, False, True),
        ("same", ["u"] * 6, False, True),
        ("year", range(2000, 2006), True, True),
        ("site_id", [1, 1, 2, 2, 3, 3], True, True),
        ("NO", [9, 104, 33, 71, 250, 6], True, False),
        ("acid", [9, 104, 33, 71, 250, 6], True, False),
        ("index", [1.5, 1.3, 1.4, 1.6, 1.1, 1.2], True, False),
        ("constant", [2] * 6, True, False),
    ],
)
def test_identifiers_are_left_out_and_never_silently(name, cells, used, noted):
    schema = Schema.learn(pd.DataFrame({name: cells, "x": np.linspace(0, 1, 6)}))
    assert (name in schema.feature_names, bool(schema.notes)) == (used, noted)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "3o"], "Row 2, column 'c': '3o' is not a number"),
        ([1.5, "l.5"], "Row 1, column 'c': 'l.5' is not a number"),
        (["1.5 mm", "2 mm"], "Row 0, column 'c': '1.5 mm' is not a number"),
        ([f"${price}k" for price in range(20)], r"'\$0k' is not a number"),
        (["$1.50", "€2.50"], r"'€2.50' stands among values in \$"),
        (["5%", "0", "7"], "Row 2, column 'c': '7' stands among values in %"),
        (["1:02:10", "59:30"], "'59:30' stands among values in h:mm:ss"),
        ([*map(str, range(20)), "<5", "<6", "<7", "12 mm"], "'<5' is not a number"),
        ([*map(str, range(20)), *["refused"] * 9], "'refused' is not.*missing='refused'"),
        (["1", "10²"], "'10²' is not a number"),
        (["1.5", "2.5", "3,5"], "'3,5' is not a number where others have a decimal point"),
        ([1, -np.inf], "Row 1, column 'c': '-inf' is infinite"),
        (["1", "Infinity"], "Row 1, column 'c': 'Infinity' is infinite"),
        (["2024-01-31", "2024-02-31"], "Row 1, column 'c': '2024-02-31' is not a date"),
        (["2024-01-31", "soon"], "'soon' is not a date"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "'01/31/2024' is not a date, or not in"),
        ([[1], [2]], "holds lists"),
        ([None, None], "No column is left"),
    ],
)
def test_flawed_cells_are_named(cells, message):
    with pytest.raises(InputError, match=message):
        one_column(cells)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_numbers_read_back(cents, marks):
    spelled = [f"{c / 100:,.2f}".translate(str.maketrans(",.", marks)) for c in cents]
    assert one_column(spelled)[:, 0].tolist() == [c / 100 for c in cents]


@given(
    st.lists(st.dates(date(1970, 1, 1), date(2068, 1, 1))),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
)
def test_dates_read_back(days, form):
    days = [*days, date(2024, 1, 31)]
    expected = [(day - date(1970, 1, 1)).days for day in days]
    assert one_column([day.strftime(form) for day in days])[:, 0].tolist() == expected


def test_times_and_zones():
    cells = ["1970-01-02T06:00+06:00", "1970-01-02 12:00", "13/01/1970 6:00 PM"]
    assert one_column(cells)[:, 0].tolist() == [1, 1.5, 12.75]
    assert one_column(pd.date_range("1970-01-01 01:00", periods=1, tz="Etc/GMT-1")) == 0


def test_arrays_are_not_copied_or_changed():
    X = np.arange(12.0).reshape(6, 2)
    schema = Schema.learn(X)
    assert schema.encode(X).values is X
    X[0, 1] = np.nan
    assert schema.encode(X).values[0, 1] == 6
    assert np.isnan(X[0, 1])
    with pytest.raises(InputError, match="X has 1 features, but the model is expecting 2"):
        schema.encode(X[:, :1])
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        schema.encode(X[0])


def test_a_schema_from_an_array_reads_a_table_by_position_or_by_its_own_names():
    schema = Schema.learn([[1, 2], [3, 4]])
    encoded = schema.encode(pd.DataFrame({"b": [5], "a": [6]}))
    assert encoded.values.tolist() == [[5, 6]]
    assert "reads 'b', 'a' in that order" in encoded.notes[0]
    assert schema.encode(pd.DataFrame({"y": [0], "x1": [6], "x0": [5]})).values.tolist() == [[5, 6]]


def test_a_pruned_schema_reads_the_same_tables():
    schema = Schema.learn(TABLE).keep(["seen", "sex"])
    for table in (TABLE, TABLE[["sex", "seen"]], TABLE.to_numpy()):
        assert schema.encode(table).values.tolist() == [[row[1], row[5]] for row in ENCODED]


def test_json_round_trip():
    schema = Schema.learn(TABLE)
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@pytest.mark.parametrize("damage", [None, -1, float("nan"), "other", [[]], {}, 10**400])
def test_any_damaged_field_is_refused(damage):
    fields = [(None, key) for key in ("inputs", "named", "columns", "notes")]
    fields += [(2, key) for key in ("name", "kind", "fill", "categories")]
    for column, key in fields + [(0, "fill")] * (damage != -1):
        document = Schema.learn(TABLE).to_json()
        (document if column is None else document["columns"][column])[key] = damage
        with pytest.raises(InputError, match="damaged"):
            Schema.from_json(document)


@pytest.mark.parametrize(
    ("cell", "hours"),
    [("16h30", 16.5), ("16:30:00+01:00", 16.5), ("1:30.0", 0.025), ("4.30", 4.3), ("04:30", 4.5)],
)
def test_other_ways_to_write_a_time(cell, hours):
    assert read_number(cell, ".") == pytest.approx(hours)


@pytest.mark.parametrize(
    ("code", "low", "high", "sure"), [(-999, 5000, 500_000, True), (-1, 1, 283, False)]
)
def test_a_lone_negative_value_that_recurs_is_suspect_however_near(code, low, high, sure):
    values = np.random.default_rng(0).integers(low, high, 300).astype(float)
    values[:30] = code
    assert suspect_codes(values, ()) == {code: sure}


def test_a_tail_that_reaches_below_zero_is_not_suspect():
    values = np.random.default_rng(0).poisson(5, 2000) - 1.0
    assert suspect_codes(values, ()) == {}


@pytest.mark.parametrize(
    ("trained", "same", "other"),
    [("${}", ["US$70", "70"], "€70"), ("{}%", ["70 %", "0.7"], "70")],
)
def test_new_rows_in_another_unit_are_refused(trained, same, other):
    learned = Schema.learn(pd.DataFrame({"a": [trained.format(n) for n in (60, 75, 80)]}))
    schema = Schema.from_json(learned.to_json())
    first, second = (schema.encode(pd.DataFrame({"a": [cell]})).values for cell in same)
    assert first == pytest.approx(second)
    with pytest.raises(InputError, match="in training, and here it is in"):
        schema.encode(pd.DataFrame({"a": [other]}))


def test_numbered_columns_out_of_order_are_not_read_by_position():
    rows = np.arange(12.0).reshape(4, 3) ** 1.5
    with pytest.raises(InputError, match="Give them those names"):
        Schema.learn(pd.DataFrame(rows, columns=[*"abc"])).encode(pd.DataFrame(rows)[[2, 0, 1]])
