"""Files with more than one block: every command finds the same rows, and says what it skipped."""

import logging
import re
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braket_evqkan import InputError, read_table
from tests.tables.samples import evqkan
from tests.tables.test_reading import xlsx

ABOVE = [
    [["Kiln log of the y series"]],
    [["Sample", "Steel rod"], ["Operator", "lab 2"], ["Mode", "Tension"]],
    [["Response", "y"], ["Gain", "5"]],
    [["Station", "Country", "Lat", "Lon", "Height"], ["Hilltop", "Norway", "61.2", "8.4", "950"]],
    [["Inputs", "Inputs", "Output"]],
    [["# checked, and signed"]],
    [[]],
]
BELOW = [
    [["_____"], ["Source: town office"]],
    [[], ["Fit results"], *([f"par{letter}", "0.37"] for letter in "ABCDEFGH")],
    [[], ["Legend"], ["a", "first input"], ["y", "the response"]],
    [[], ["group", "n", "mean", "sd", "y"], ["g0", "5", "0.1", "0.2", "0.3"]],
    [["% end of file"]],
]


@st.composite
def files(draw):
    """The lines as lists of cells, the header, and the numbers of the lines that are rows."""
    header = draw(
        st.sampled_from([["a", "y"], ["a", "b", "y"], ["tag", "a", "y"], ["y", "a", "tag"]])
    )
    units = [["" if name == "tag" else "mm" for name in header]] * draw(st.booleans())
    lines, rows = [*chained(draw, ABOVE)], []
    generator = np.random.default_rng(draw(st.integers(0, 9)))
    for part in range(draw(st.integers(1, 3))):
        lines += draw(st.sampled_from([[], [[]], [[], ["Second run"]]])) * bool(part)
        lines += [header, *units]
        for _ in range(draw(st.integers(6, 25))):
            numbers = iter(f"{value:.2f}" for value in generator.normal(5, 3, 3))
            lines += [[]] * (generator.random() < 0.05)
            lines.append(
                [generator.choice(["y", "n", "u"]) if n == "tag" else next(numbers) for n in header]
            )
            rows.append(len(lines))
    if draw(st.booleans()):
        lines += [[], *([label, *["4.5"] * (len(header) - 1)] for label in ("Mean", "SD", "n"))]
    return [*lines, *chained(draw, BELOW)], header, rows


def chained(draw, blocks):
    return (line for block in draw(st.lists(st.sampled_from(blocks), max_size=3)) for line in block)


def written(path, lines, form):
    if form == "xlsx":
        path.write_bytes(xlsx(data=[[*map(str, line)] for line in lines]))
    else:
        width = max(map(len, lines)) * (form == "padded")
        separator = "," if form == "padded" else form
        padded = ([*line, *[""] * (width - len(line))] for line in lines)
        path.write_text("".join(separator.join(line) + "\n" for line in padded))
    return path


@contextmanager
def noted_lines():
    found, handler, log = set(), logging.Handler(), logging.getLogger("braket_evqkan.tables")

    def note(record):
        if named := re.match(
            r"Skipped (?:the comments in )?lines? ([\d, to]+)", record.getMessage()
        ):
            for first, last in re.findall(r"(\d+)(?: to (\d+))?", named[1]):
                found.update(range(int(first), int(last or first) + 1))

    handler.emit = note
    log.addHandler(handler)
    log.setLevel("INFO")
    try:
        yield found
    finally:
        log.removeHandler(handler)
        log.setLevel("NOTSET")


FORMS = st.sampled_from([",", ";", "\t", "padded", "xlsx"])


@settings(max_examples=150, deadline=None)
@given(files(), FORMS)
def test_any_names_find_the_same_rows_and_every_other_line_is_noted(tmp_path_factory, file, form):
    lines, header, rows = file
    path = written(tmp_path_factory.getbasetemp() / "blocks", lines, form)
    others = {number for number, line in enumerate(lines, 1) if line} - {
        *rows,
        1 + lines.index(header),
    }
    for asked in (["y"], [name for name in header if name != "y"], header):
        with noted_lines() as noted:
            table = read_table(path, header_names=asked)
        assert ([*table.columns], [*table.index], noted) == (header, rows, others)
        assert table["y"].tolist() == [float(lines[row - 1][header.index("y")]) for row in rows]


@settings(max_examples=80, deadline=None)
@given(files(), FORMS, st.sampled_from([["a", "b", "y", "humidity"], ["p", "q", "r", "s", "t"]]))
def test_a_second_table_stops_the_reading_until_one_is_chosen(tmp_path_factory, file, form, other):
    lines, header, rows = file
    lines = [*lines[: rows[-1]], other, *[["1.5"] * len(other)] * 12]
    path = written(tmp_path_factory.getbasetemp() / "blocks", lines, form)
    both = rf"lines {rows[-1] + 1} to {len(lines)}, beside the table in lines \d+ to {rows[-1]}\."
    for asked in (["y"], header):
        with pytest.raises(InputError, match=both):
            read_table(path, header_names=asked)
    assert [*read_table(path, header_line=1 + lines.index(header)).index] == rows
    assert len(read_table(path, header_line=rows[-1] + 1)) == 12


@pytest.mark.parametrize("first", [["Run 4 of the kiln"], ["% a b y"]])
@pytest.mark.parametrize("separator", [",", " "])
def test_a_line_above_a_table_without_a_header_is_skipped(tmp_path, first, separator):
    values = np.random.default_rng(0).random((30, 3)).round(3).astype(str).tolist()
    path, model = written(tmp_path / "t.txt", [first, *values], separator), tmp_path / "m.json"
    fitted = evqkan("fit", path, "--target", 3, "-o", model, "--no-score")
    assert re.search(r"Skipped (the comments in )?line 1\b", fitted.err)
    assert len(evqkan("predict", model, path).table) == 30


def test_fit_predict_and_compare_read_the_same_rows(tmp_path):
    values = np.random.default_rng(0).random((40, 2)).round(3).astype(str).tolist()
    lines = [*ABOVE[1], ["a", "y"], ["mm", "N"], *values[:20], ["a", "y"], *values[20:], *BELOW[1]]
    path, model = written(tmp_path / "t.csv", lines, ","), tmp_path / "m.json"
    study = ["--methods", "linear", "--seeds", 2, "-o", tmp_path / "study"]
    done = [
        evqkan("fit", path, "--target", "y", "-o", model, "--no-score"),
        evqkan("predict", model, path, "--keep", "a"),
        evqkan("compare", path, "--target", "y", *study),
    ]
    notes = [re.findall("Skipped .*", each.err) for each in done]
    assert [each.status for each in done] == [0, 0, 0]
    assert notes[0] == notes[1] == notes[2]
    assert len(notes[0]) == 4
    assert done[1].table["a"].tolist() == [float(a) for a, _ in values]


def test_categories_that_are_named_like_statistics_stay(tmp_path):
    table = pd.DataFrame({"kind": ["min", "max"] * 5, "y": range(10)})
    table.to_csv(tmp_path / "t.csv", index=False)
    assert len(read_table(tmp_path / "t.csv")) == 10
