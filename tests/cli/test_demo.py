import json

import numpy as np

from braket_evqkan.cli.main import main


def test_the_demo_beats_its_baselines_within_its_error_bars(capsys):
    assert main(["demo", "--json", "--seed", "5"]) == 0
    figures = json.loads(capsys.readouterr().out)
    errors = figures["mean_absolute_error"]
    assert errors["EVQKAN, from shots"] < 0.2 * min(errors["constant"], errors["linear"])
    misses = np.abs(np.subtract(figures["prediction"], figures["exact"])) / figures["stderr"]
    assert 0.5 < np.sqrt(np.mean(misses**2)) < 1.5


def test_the_demo_shows_error_bars_and_says_what_they_leave_out(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr()
    assert printed.out.count("±") == 9
    assert "shot noise only" in printed.err
