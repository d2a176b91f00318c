import io
import sys
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from braket_evqkan.errors import InputError
from braket_evqkan.tables import Schema, read_table, reading

CLEAN = "size,mass,site,y\n1.5,3750,Évora,-2\n2.25,1200,Köln,4.5\n0.5,980,Évora,7\n"
ROWS = [[1.5, 3750, "Évora", -2], [2.25, 1200, "Köln", 4.5], [0.5, 980, "Évora", 7]]
HEADER = ["size", "mass", "site", "y"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("3750", "3.750").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("3750", "3\u00a0750"),
    "thousands commas": CLEAN.replace("3750", '"3,750"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("-2\n", "-2\n\n  \n,,,\n") + "\n,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "Survey of 2024, final\n\n" + CLEAN,
    "padded title": "Survey;;;\nExported;2024-01-31;;\n;;;\n" + GERMAN,
    "group names": "Inputs,,,Output\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", ", ").replace("size", " size "),
    "total": CLEAN + "Total,5930,,9.5\n",
    "accountant's sign": CLEAN.replace("-2", "(2)"),
    "workbook": xlsx(data=[HEADER, *ROWS]),
    "workbook with a title and notes": xlsx(
        notes=[["Read me"], ["Source", "lab"], ["Units", "SI"]],
        data=[["Survey"], [], *([None, *row] for row in [HEADER, *ROWS])],
    ),
    "workbook of text": xlsx(data=[line.split(";") for line in GERMAN.splitlines()]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    table = read(FORMS[form])
    assert list(table.columns) == HEADER
    assert table.to_numpy().tolist() == ROWS


@pytest.mark.parametrize("form", ["UTF-16", "workbook"])
def test_standard_input(monkeypatch, form):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    assert read_table("-").to_numpy().tolist() == ROWS


def test_an_accent_far_down_the_file_decides_the_encoding(read):
    table = read(("x,site\n" + "1,Oslo\n" * 50_000 + "2,Köln\n").encode("cp1252"))
    assert table["site"].iloc[-1] == "Köln"


def test_a_very_long_cell(read):
    assert read(f"link,x\nhttp://{'a.' * 20_000},1\n")["x"].tolist() == [1]


def test_columns_aligned_with_spaces(read):
    table = read("  x     y\n 1.5  -2\n10     3\n", separator=" ")
    assert table.to_dict("list") == {"x": [1.5, 10], "y": [-2, 3]}


def test_a_named_encoding(read):
    assert read("x,city\n1,Омск\n".encode("cp1251"), encoding="cp1251").iloc[0, 1] == "Омск"


def test_rows_are_indexed_by_line_and_skipped_lines_are_reported(read, caplog):
    caplog.set_level("INFO", "braket_evqkan")
    table = read('Title\n\na,b,c\n1,"two\nlines",3\n\n4,x,6\nNA,NA,NA\n,,\n7,y,9\n')
    assert list(table.index) == [4, 7, 8, 10]
    assert table.loc[8].isna().all()
    assert "line 3 as the header" in caplog.text
    assert "Skipped line 1 above the table" in caplog.text


def test_a_row_that_is_only_called_total_stays(read):
    assert len(read("brand,x\nShell,1\nEsso,2\nTotal,7\n")) == 3


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("x\n1.5\n2\n", ["x"], 2),
        ("a,b\n1,2", ["a", "b"], 1),
        ("0,1\n0.5,0.25\n", ["0", "1"], 1),
        (",x\n0,1.5\n1,2\n", ["Unnamed: 0", "x"], 2),
        (",kind,x\nr1,u,1.5\nr2,v,2\n", ["Unnamed: 0", "kind", "x"], 2),
        ("sample,400,402\n1,0.1,0.2\n2,0.3,0.4\n", ["sample", "400", "402"], 2),
        ("a,b\nu,v\nw,x\n", ["a", "b"], 2),
        ("Rows,2\nBy,me\n\na,b,c\n1,2,3\n4,5,6\n", ["a", "b", "c"], 2),
        ("a,b,c,d,e\n1,,,,\n2,,,,\n", list("abcde"), 2),
        ("Source,lab\n\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("# made by us, today\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("x,y\n\n1,2\n\t\n3,4\n", ["x", "y"], 2),
        ("a,b\n1,2\na,b\n3,4\n", ["a", "b"], 2),
    ],
)
def test_headers_of_unusual_tables(read, content, names, rows):
    table = read(content)
    assert (list(table.columns), len(table)) == (names, rows)


@pytest.mark.parametrize(
    "content",
    ["1.5,2\n3,4\n", "1,2.5\n3,4\n5,6\n7,8x\n", "1.5,u\n3,v\n", "1,,\n2,u,v\n3,u,v\n4,v,v\n"],
)
def test_a_table_without_a_header_loses_no_row(read, content):
    with pytest.raises(InputError, match=r"looks like data.*header_line=0"):
        read(content)
    assert len(read(content, header_line=0)) == content.count("\n")


@pytest.mark.parametrize(
    ("cell", "message", "option", "meaning"),
    [
        ("1,234", "decimal=", {"decimal": "comma"}, 1.234),
        ("1,234", "decimal=", {"decimal": "point"}, 1234),
        ("1.234", "decimal=", {"decimal": "comma"}, 1234),
        ("1.234", "decimal=", {"decimal": "point"}, 1.234),
        ("01/02/2024", "dates=", {"dates": "day-first"}, datetime(2024, 2, 1)),
        ("01/02/2024", "dates=", {"dates": "month-first"}, datetime(2024, 1, 2)),
    ],
)
def test_an_ambiguous_value_needs_its_option(read, cell, message, option, meaning):
    content = f"a;b\n1;\n2;{cell}\n"
    with pytest.raises(InputError, match=rf"Line 3, column .*'{cell}'.*{message}"):
        Schema.learn(read(content))
    assert read(content, **option).loc[3, "b"] == meaning


def test_a_flaw_in_a_column_that_is_not_needed_does_no_harm(read):
    schema = Schema.learn(pd.DataFrame({"a": [1, 2]}))
    table = read("a,when,b\n5,01/02/2024,3o\n6,01/03/2024,4\n")
    assert schema.encode(table).values.tolist() == [[5], [6]]


def test_one_decimal_point_among_decimal_commas_is_not_read_either_way(read):
    with pytest.raises(InputError, match=r"Line 4, column 'a': '3.75' is not a number where"):
        Schema.learn(read("a;b\n3.750;1,5\n1.200;2\n3.75;3\n", decimal="comma"))


def test_a_typo_far_down_a_long_file_names_its_line(read):
    with pytest.raises(InputError, match="Line 300002, column 'b': '2o' is not a number"):
        Schema.learn(read("a,b\n" + "1,2.5\n" * 300_000 + "1,2o\n"))


def test_text_columns_keep_their_spelling(read):
    assert list(read("zip,x\n007,1\n010,2\n", text=["ZIP"])["zip"]) == ["007", "010"]


def test_a_sheet_can_be_named(read):
    content = xlsx(train=[HEADER, *ROWS], test=[HEADER, ROWS[1]])
    assert read(content, sheet="test").to_numpy().tolist() == [ROWS[1]]
    with pytest.raises(InputError, match="no sheet 'other', only 'train', 'test'"):
        read(content, sheet="other")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "a header and no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "Line 3, column '3'.* beyond the last column name"),
        ("a,b\n" + "1,2\n" * 2000 + "3,4,5\n", {}, "Line 2002"),
        ('a,b\n1,2\n3,"4\n5,6\n', {}, "Close every quote"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "neither a text table nor"),
        (FORMS["workbook"][:900], {}, "not a whole .xlsx"),
        (FORMS["Windows-1252"], {"encoding": "utf-8"}, "not utf-8 text"),
        (CLEAN, {"encoding": "klingon"}, "not a text encoding"),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"header_line": 9}, "header_line=9 names a line with no"),
        ("a," * 10_001 + "b\n", {}, "at most 10,000"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_unusable_files_are_explained(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_CELLS", 10)
    with pytest.raises(InputError, match="more than 10 cells"):
        read(FORMS["workbook"])
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="more than 10 bytes"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("name", "separator"),
    [("Concrete_Data.csv", ";"), ("ENB2012_data.csv", ","), ("penguins.csv", ",")],
)
def test_real_tables_equal_a_reading_told_their_format(shared_file, name, separator):
    path = shared_file(f"data/{name}")
    expected = pd.read_csv(path, sep=separator).dropna(axis=1, how="all").dropna(how="all")
    pd.testing.assert_frame_equal(read_table(path).set_axis(expected.index), expected)
