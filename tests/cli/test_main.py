"""What every command does with a slip of the keyboard."""

import argparse
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan import EVQKANRegressor, analyse_record
from braket_evqkan.cli.main import build_parser, main
from braket_evqkan.cli.options import whole_number


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": np.linspace(0, 1, 12), "y": np.linspace(0, 1, 12) ** 2})
    table.to_csv("rows.csv", index=False)
    EVQKANRegressor(max_iter=5).fit(table[["x"]], table["y"]).save("model.json")


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from parsers(command)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("predict m.json d.csv --devce rigetti", "no option --devce. Did you mean --device?"),
        ("fit d.csv --traget=y -o m.json", "no option --traget. Did you mean --target?"),
        ("job submit m.json d.csv --maxcost 5", "Did you mean --max-cost?"),
        ("predict m.json d.csv --zzz", "See `evqkan predict --help`."),
        ("predict m.json d.csv --shots 4.000", "Write it like 4000 or 4,000."),
        ("predict m.json d.csv --shots 4,00", "Write it like 4000 or 4,000."),
    ],
)
def test_a_slip_gets_advice(typed, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(typed.split())
    assert advice in capsys.readouterr().err


@given(st.integers(0, 10**12), st.sampled_from(["d", ",d", "_d"]))
def test_whole_numbers_are_read_as_they_are_written(number, form):
    assert whole_number(format(number, form)) == number


@pytest.mark.usefixtures("files")
def test_a_record_is_kept_of_shots_typed_with_a_comma(capsys):
    command = ["predict", "model.json", "rows.csv", "--shots", "4,000", "-o", "out.csv"]
    assert main([*command, "--record", "run.json"]) == 0
    again = analyse_record("run.json")
    assert set(again.shots) == {4000}
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], again.values)

    for taken in ("model.json", "out.csv"):
        assert main([*command, "--record", taken]) == 1
    assert capsys.readouterr().err.count("Choose") == 2


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("command", ["predict", "cost", "plot", "circuit", "job submit"])
def test_swapped_files_are_named_as_such(command, capsys):
    assert main([*command.split(), "rows.csv", "model.json"]) == 1
    assert "MODEL and DATA are swapped" in capsys.readouterr().err


@pytest.mark.usefixtures("files")
def test_a_table_in_place_of_the_model_is_not_called_damaged(capsys):
    assert main(["plot", "rows.csv"]) == 1
    assert "rows.csv is not a braket-evqkan model file" in capsys.readouterr().err


def test_every_line_of_help_says_what_its_option_is():
    openings = ("of ", "instead ", "unless ", "default:", "for ", "with ")
    fragments = [
        (parser.prog, action.dest, action.help)
        for parser in parsers(build_parser())
        for action in parser._actions
        if not isinstance(action, argparse._SubParsersAction) and action.help != argparse.SUPPRESS
        if len((action.help or "").split()) < 3 or action.help.startswith(openings)
    ]
    assert fragments == []


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from braket_evqkan.cli.main import build_parser; build_parser();"
        "print({'numpy', 'pandas', 'pydantic', 'braket', 'boto3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
