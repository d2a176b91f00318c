import csv

import pandas as pd
import pytest

from braket_evqkan.errors import InputError
from braket_evqkan.tables import check_table_output, write_table


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    labels = ["=1+1", "@SUM(A1)", " +A1", "-1", "-", "é, $x_$", None]
    frame = pd.DataFrame({"=name": pd.Categorical(labels), "value": -0.1})
    write_table(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        names, values = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'@SUM(A1)", "' +A1", "-1", "-", "é, $x_$", "")
    assert values == ("value", *["-0.1"] * 7)
    assert frame.iloc[0, 0] == "=1+1"


def test_csv_is_not_written_under_a_workbooks_name(tmp_path):
    with pytest.raises(InputError, match="The output is CSV"):
        check_table_output(tmp_path / "out.xlsx")
