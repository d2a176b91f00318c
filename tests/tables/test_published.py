"""Generated tables in the forms in which public ones are published."""

import io
import sys
from datetime import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.tables import Schema, read_table, to_numbers

ROWS = [[1.5, 20, 3.25], [2.5, 10, -4], [10.25, 30, 5]]
BODY = "1.5,20,3.25\n2.5,10,-4\n10.25,30,5\n"
CLEAN = "a,b,y\n" + BODY
ARFF = "%\n\n@RELATION t\n@attribute a real\n@attribute 'b' real\n@ATTRIBUTE y numeric\n@data\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def parquet(table):
    pytest.importorskip("pyarrow")
    table.to_parquet(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "comments": '# Station 4, north, "draft\n#\n#by: us; them\n' + CLEAN,
    "a long preamble": "# Use freely, but cite us, please\n" * 1500 + CLEAN,
    "a comment as wide as the table": "#Site log,unit 4,rev B\n" + CLEAN,
    "comments among the rows": CLEAN.replace("2.5,", "# moved, twice, then, lost\n2.5,") + "#end",
    "a row commented out": CLEAN.replace("2.5,", "# 7,8,9\n2.5,"),
    "a comment under the header": "a,b,y\n  # first day\n" + BODY,
    "comments in UTF-16": ("# Köln\n" + CLEAN).encode("utf-16"),
    "NumPy's header": "# made today\n# " + CLEAN,
    "NumPy's header with spaces": "# " + CLEAN.replace(",", " "),
    "aligned": "    a   b     y\n  1.5  20  3.25 \n  2.5  10    -4\n \n10.25  30     5\n",
    "aligned under a title": "Run 4, final\n\n" + CLEAN.replace(",", "   "),
    "aligned over a rule": "a     b   y\n----- --- ----\n" + BODY.replace(",", "  "),
    "aligned with decimal commas": CLEAN.replace(",", "  ").replace(".", ","),
    "spaces and tabs": "a  b\ty\n1.5  20\t3.25\n2.5  10\t-4\n10.25 30\t5\n",
    "tabs that align": "a\tb\ty\n1.5\t\t20\t3.25\n2.5\t10\t\t-4\n10.25\t30\t5\n",
    "units": "a,b,y\nmm,[kg],1/s\n" + BODY,
    "some units": "a,b,y\n,-,°C\n" + BODY,
    "a ratio's unit": "a,b,y\nmm,1,MPa\n" + BODY,
    "aligned under prose": "Oxford\nGaps are marked, as ever, by dashes\n"
    + CLEAN.replace(",", " "),
    "no units": "a,b,y\n-,,-\n" + BODY,
    "two rows of units": "a,b,y\nmm,kg,s\nAvg,Max,Avg\n" + BODY,
    "field widths": "# Survey\na\tb\ty\n5s\t15s\t14n\n" + BODY.replace(",", "\t"),
    "units and decimal commas": ("a,b,y\nmm,kg,s\n" + BODY).replace(",", ";").replace(".", ","),
    "a label before the header": "Run 4 of 9\n\nData:  " + CLEAN.replace(",", "  "),
    "blocks of other widths": "Model: 2 terms (p, q)\n\n  Start End\n p = 1 2.5\n q = 3 4\n"
    "Sum of squares: 0.5\n\nData:  " + CLEAN.replace(",", "  "),
    "settings in prose": "Step 1 : 2 volts, at most\n" * 300 + CLEAN.replace(",", "\t"),
    "a footer": CLEAN + "\n______\n1) provisional\nSource: town office, 2024\n",
    "a footer wider than the table": CLEAN + "Made by us, today, here, with care\n",
    "a footer under aligned columns": CLEAN.replace(",", " ") + "Source: town office\n",
    "ARFF": ARFF + BODY + "%\n%\n",
    "sparse ARFF": ARFF + "{0 1.5,1 20,2 3.25}\n{0 2.5,1 10,2 -4}\n{0 10.25,1 30,2 5}\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    table = read(FORMS[form])
    assert (list(table.columns), table.to_numpy().tolist()) == (["a", "b", "y"], ROWS)


PIECES = [*',;\t "#-%$', "\n", "\n", "\n", "1", "2.5", "-999", "a", "b", "NA", "04:30", "13.05.12"]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40), st.sampled_from([None, 0, 2]))
def test_any_text_is_read_or_explained(tmp_path_factory, pieces, header_line):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces))
    try:
        table = read_table(path, header_line=header_line, missing="-999")
        values = Schema.learn(table).encode(table).values
    except InputError:
        return
    assert len(values) == len(table)
    assert np.isfinite(values).all()


@settings(max_examples=100, deadline=None)
@given(
    st.sampled_from(",;\t "),
    st.sampled_from(["", "Gain: 5\nMode: on\n" * 40 + "\n"]),
    st.integers(0, 30),
    st.sampled_from(["7", "7,8", "7,8,9,10", "lost", "lost,lost,lost", "no signal", "p,q,r"]),
)
def test_a_broken_line_hides_no_row(tmp_path_factory, separator, preamble, position, broken):
    rows = [f"{n},{n + 0.5},{-n}" for n in range(40)]
    rows.insert(position + 1, broken)
    path = tmp_path_factory.getbasetemp() / "broken.txt"
    path.write_text(preamble + "\n".join(["a,b,y", *rows]).replace(",", separator))
    first = preamble.count("\n") + 2
    try:
        found = list(read_table(path).index) == list(range(first, first + 41))
    except InputError as error:
        found = f"Line {first + position + 1}" in str(error)
    assert found


@pytest.mark.parametrize("last", ["3o", "3o,5", "lost,5", "lost,u", "lost,lost,lost", "12 mm"])
def test_a_broken_last_row_is_no_footer(read, last):
    with pytest.raises(InputError, match="Line 5, column 'a'"):
        Schema.learn(read(CLEAN + last))


@pytest.mark.parametrize("name", ["space", "tab"])
def test_separators_by_name(read, name):
    assert read(CLEAN.replace(",", "\t"), separator=name).to_numpy().tolist() == ROWS


def test_aligned_columns_are_no_groups_of_thousands(read):
    assert read("run  ohms\n1  196.5\n2  197.25\n")["ohms"].tolist() == [196.5, 197.25]


@pytest.mark.parametrize(
    "cells",
    [
        ["1:10", "1:20", "1:40"],
        ["1:2", "1:10", "1:100", "1:1000"],
        ["50:50", "70:30", "90:10"],
        ["3:1", "3:2", "16:10"],
        ["<1l", "1-1.5l", "1.5-2l", ">2l"],
        ["<2.5 kg", ">2.5 kg"],
    ],
)
def test_ratios_and_bands_are_categories(read, cells):
    table = read("x,y\n" + "".join(f"{cell},1.5\n" for cell in cells * 3))
    assert Schema.learn(table).columns[0].categories == tuple(sorted(cells))


def test_a_model_of_times_reads_cells_that_resemble_ratios(read):
    schema = Schema.learn(read("t\n1:30\n4:15\n13:45\n"))
    assert schema.encode(read("t\n1:15\n1:30\n")).values.tolist() == [[1.25], [1.5]]


@pytest.mark.parametrize("pair", ["Gain,5\nMode,on\n", "Range,0,10\nMode,on,off\n"])
def test_settings_with_the_tables_separator(read, pair):
    table = read(pair * 200 + "a,b,y\n" + BODY * 5)
    assert (list(table.columns), table.to_numpy().tolist()) == (["a", "b", "y"], ROWS * 5)


def test_a_buoys_commented_names_and_units(read):
    table = read("#YY  MM WSPD\n#yr  mo  m/s\n2024 01  MM\n2024 02 5.5\n", missing="MM")
    assert table.fillna(-1).to_dict("list") == {"#YY": [2024] * 2, "MM": [1, 2], "WSPD": [-1, 5.5]}
    assert list(table.index) == [3, 4]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("#,name,x\n1,u,2\n2,v,3\n", [1, 2]),
        ("colour,x\n#ff0000,1\n#00ff00,2\n", ["#ff0000", "#00ff00"]),
        ("x,y\n#N/A,1\n2,3\n", [0, 2]),
        ("flat,x\nApt #4,1\nApt #5,2\n", ["Apt #4", "Apt #5"]),
        ('note,x\n"a\n# b",1\nc,2\n', ["a\n# b", "c"]),
        ("car\tx\nModel 3\t1\nModel 4\t2\n", ["Model 3", "Model 4"]),
        ("at\tx\n1.5 2.5\t1\n3.5 4.5\t2\n", ["1.5 2.5", "3.5 4.5"]),
        ("# of rooms,x\n3,1\n4,2\n", [3, 4]),
        ("size\n1 234\n5 678\n", [1234, 5678]),
        ("x,site\n1o,u\n2,u\n3,v\n", ["1o", "2", "3"]),
        ("x,site\nbroken,u\n2,u\n3,v\n", ["broken", "2", "3"]),
    ],
)
def test_cells_that_only_resemble_comments_columns_or_units(read, content, first):
    assert read(content).iloc[:, 0].fillna(0).tolist() == first


def test_quoted_names_after_spaces_and_a_tab(read):
    rows = '18.0   8   130.0\t"ford torino"\n25.0   4   ?    \t"plymouth \'cuda, 340"\n'
    table = read(rows, header_line=0).fillna(0)
    assert table.to_numpy().tolist() == [
        [18, 8, 130, "ford torino"],
        [25, 4, 0, "plymouth 'cuda, 340"],
    ]


def test_a_gap_in_aligned_columns_shifts_no_cell(read):
    with pytest.raises(InputError, match="Line 3 has too few cells"):
        read("a  b  y\n1  2  3\n4     6\n7  8  NA\n")


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("names", [["1", "2", "3"], ["Mazda RX4", "Fiat 128", "Valiant"]])
def test_rs_header_is_one_name_short(read, separator, names):
    rows = [f'"{name}",{row}' for name, row in zip(names, BODY.split(), strict=True)]
    table = read("\n".join(['"a","b","y"', *rows]).replace(",", separator))
    assert table[["a", "b", "y"]].to_numpy().tolist() == ROWS


@pytest.mark.parametrize("content", ["x\n1,5\n7,25\n", "a,b\n3,5,2\n7,25,1\n", "a;b\n1.5;2;3\n"])
def test_other_short_headers_are_refused(read, content):
    with pytest.raises(InputError):
        read(content)


def test_arff_with_gaps_nominals_strings_and_dates(read):
    table = read(
        "@relation r\n@attribute 'run time' numeric\n@attribute grade {1, 2}\n"
        "@attribute sky {clear,'light rain'}\n@attribute who string\n"
        '@attribute day date "yyyy-MM-dd"\n@data\n'
        "?,1,clear,Zoë,1970-01-02\n2.5, 2, 'light rain', 'Lee, A.', ?\n1,?,?,Zoë,1970-01-04\n"
    )
    schema = Schema.learn(table)
    assert schema.feature_names == ["run time", "grade=2", "sky=light rain", "who=Zoë", "day"]
    expected = [[1.75, 0, 0, 1, 1], [2.5, 1, 1, 0, 2], [1, 0, 0, 1, 3]]
    assert schema.encode(table).values.tolist() == expected
    with pytest.raises(InputError, match=r"ARFF file cannot be read.*line 9"):
        read(ARFF + "1,2,3\n4,5\n")


def test_parquet_keeps_a_named_index_and_needs_its_extra(read, monkeypatch):
    table = pd.DataFrame(ROWS, columns=["a", "b", "y"], index=[7, 3, 9])
    assert read(parquet(table)).to_numpy().tolist() == ROWS
    content = parquet(table.set_index("a").assign(tags=[[1], [], [2]]))
    assert read(content)[["a", "b", "y"]].to_numpy().tolist() == ROWS
    with pytest.raises(InputError, match="Parquet file is damaged"):
        read(content[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"braket-evqkan\[parquet\]"):
        read(content)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1),
    st.sampled_from(["${}", "US${}", "{} €", "EUR {}", "R$ {}", "{} kr", "£{}", "{}%", "{} %"]),
    st.sampled_from([",.", ".,", " ,"]),
    st.sampled_from(["-{}", "({})"]),
)
def test_amounts_and_percentages_read_back(cents, form, marks, minus):
    sizes = [
        form.format(f"{abs(c) / 100:,.2f}".translate(str.maketrans(",.", marks))) for c in cents
    ]
    cells = [minus.format(size) if c < 0 else size for c, size in zip(cents, sizes, strict=True)]
    expected = np.divide(cents, 10_000 if "%" in form else 100)
    np.testing.assert_allclose(to_numbers(pd.Series(cells)), expected, rtol=1e-14)


def test_whole_dollars_are_grouped_but_euros_may_not_be():
    assert to_numbers(pd.Series(["$1,969", "$-20", "30", " $- "])).tolist() == [1969, -20, 30, 0]
    with pytest.raises(InputError, match="decimal comma or a thousands comma"):
        to_numbers(pd.Series(["1,659 €"]))


@given(st.lists(st.times()), st.sampled_from(["%H:%M:%S", "%H.%M.%S", "%I:%M:%S %p", None]))
def test_times_of_day_read_back(times, form):
    times = [moment.replace(microsecond=0) for moment in times] + [time(18)] * (len(times) + 1)
    table = pd.DataFrame({"t": [moment.strftime(form) if form else moment for moment in times]})
    expected = [pd.Timedelta(str(moment)) / pd.Timedelta(hours=1) for moment in times]
    np.testing.assert_allclose(Schema.learn(table).encode(table).values[:, 0], expected)


def test_the_model_tells_a_dotted_time_from_a_dotted_date(read):
    times, dates = (Schema.learn(read(f"t\n{cell}\n")) for cell in ("18.00.00", "31.01.24"))
    row = read("t\n13.06.00\n")
    assert times.encode(row).values == 13.1
    assert dates.encode(row).values == (pd.Timestamp("2000-06-13") - pd.Timestamp(0)).days


@pytest.mark.parametrize(
    ("cells", "features"),
    [
        ([f"{'PC ' * (n % 4 == 0)}{17000 + n % 150}" for n in range(200)], 0),
        ([f"{'C' * (n % 50 == 0)}{536000 + n}" for n in range(1000)], 0),
        (["0", "1", "2", "3+"] * 5, 4),
        (["110", "111", "A/5 21", "B 7", "C 12"] * 4, 5),
    ],
)
def test_digits_among_many_words_are_no_numbers(cells, features):
    table = pd.DataFrame({"ticket": cells, "x": np.linspace(0, 1, len(cells))})
    assert Schema.learn(table).n_features == 1 + features


def test_a_sensor_log_with_everything_at_once(read):
    generator = np.random.default_rng(0)
    gas, heat = generator.lognormal(5, 0.9, 480).round(), generator.normal(12, 8, 480).round(1)
    gas[::9], heat[::40] = np.nan, np.nan
    moments = pd.date_range("2004-03-10 18:00", periods=480, freq="h")
    table = {"Date": moments.strftime("%d/%m/%Y"), "Time": moments.strftime("%H.%M.%S")}
    table = pd.DataFrame(table | {"NOx(GT)": gas, "T": heat}).fillna(-200)
    content = table.to_csv(sep=";", decimal=",", index=False, lineterminator=";;\r\n")
    content += ";;;;;\r\n" * 30
    declared = read(content, missing=-200)
    np.testing.assert_allclose(declared.iloc[:, 1:], np.c_[moments.hour, gas, heat], rtol=1e-15)
    expected = Schema.learn(declared).encode(declared).values
    schema = Schema.from_json(Schema.learn(declared).to_json())
    assert (schema.encode(read(content)).values == expected).all()
    assert sum("missing=[-200]" in note for note in Schema.learn(read(content)).notes) == 2


def test_a_declared_code_may_be_a_word_or_belong_to_one_column(read):
    content = "kids,Blood Sugar,job\n0,0,unknown\n2,lost,cook\n1,5.5,cook\n"
    table = read(content, missing=["blood_sugar=0", "lost", "unknown"])
    assert table.isna().to_numpy().tolist() == [[0, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert table["Blood Sugar"].iloc[2] == 5.5
    with pytest.raises(InputError, match="no column 'sugar'"):
        read(content, missing="sugar=0")


def with_values(rest, *values):
    return np.concatenate([rest, *([value] * 6 for value in values)])[:, None]


NORMAL, UNIFORM = np.random.default_rng(1).normal(size=300), np.random.default_rng(2).random(300)


@pytest.mark.parametrize(
    ("rest", "codes"),
    [
        (NORMAL, [-999]),
        (20 * NORMAL, [-99.99]),
        (100 * UNIFORM, [999.9]),
        (NORMAL, [9.96921e36]),
        (NORMAL, [-999, 9999]),
    ],
)
def test_a_code_in_a_feature_is_read_as_missing_unless_it_is_called_real(rest, codes):
    X = with_values(rest, *codes)
    schema = Schema.learn(X)
    assert (schema.encode(X).values[len(rest) :] == np.median(rest)).all()
    assert len([note for note in schema.notes if "read as missing" in note]) == len(codes)
    assert (Schema.learn(X, codes).encode(X).values == X).all()


@pytest.mark.parametrize(
    ("rest", "value"),
    [(8 * NORMAL + 12, -200), ((18 + 70 * UNIFORM).round(), -1), ((1 + 4 * UNIFORM).round(), -9)],
)
def test_any_other_suspect_stays_a_number_with_a_note(rest, value):
    schema = Schema.learn(X := with_values(rest, value))
    assert (schema.encode(X).values == X).all()
    assert f"give missing=[{value}]" in schema.notes[0]


@pytest.mark.parametrize(
    ("X", "noted"),
    [
        (with_values(100 + NORMAL, 0), False),
        (with_values(np.minimum(60 + 25 * NORMAL, 99)), False),
        (with_values(np.maximum(NORMAL, -1)), False),
        (with_values((10 * UNIFORM).round(), -1), False),
        (with_values([], 1, 10, 100, 1000), False),
        (with_values([], -80, 4, 10, 15, 20, 25, 30, 37, 45), False),
        (np.repeat(with_values(np.append(UNIFORM, 50)), 3, axis=0), False),
        (with_values(UNIFORM, 50), True),
        (with_values(41_000 * UNIFORM**20, 99_999), True),
    ],
)
def test_zeros_caps_and_replicates_stay_numbers(X, noted):
    schema = Schema.learn(X)
    assert (schema.encode(X).values == X).all()
    assert any("it is kept" in note for note in schema.notes) == noted


def test_ordinary_samples_raise_no_suspicion():
    generator = np.random.default_rng(3)
    for n_rows in (20, 60, 300, 2000):
        size = (n_rows, 25)
        draws = [generator.poisson(3, size), generator.geometric(0.1, size)]
        draws += [generator.lognormal(2, 1.5, size).round(), generator.standard_t(3, size).round()]
        draws += [generator.lognormal(0, 2, size)[generator.integers(0, n_rows, n_rows)]]
        assert not [note for note in Schema.learn(np.hstack(draws)).notes if "repeats" in note]
