import re

import numpy as np
import pytest

from braket_evqkan.paper import published
from braket_evqkan.paper.attempts import REFERENCES
from braket_evqkan.paper.studies import STUDIES, StudySettings
from braket_evqkan.paper.tasks import TABLE_5


@pytest.mark.parametrize("name", STUDIES)
def test_all_methods_of_a_study_see_the_same_points_beside_the_references(name):
    first, methods = {}, {}
    for row in STUDIES[name].rows(StudySettings(attempts=2)):
        for attempt in row.attempts:
            key = attempt.task, attempt.train_size, attempt.seed
            np.testing.assert_equal(attempt.points(), first.setdefault(key, attempt.points()))
            methods.setdefault(key, set()).add(attempt.method)
    assert all(seen > set(REFERENCES) for seen in methods.values())


def test_the_size_study_gives_the_default_preset_50_seeds():
    rows = [row.attempts for row in STUDIES["sizes"].rows(StudySettings())]
    seeds = {(a[0].task, a[0].train_size): len(a) for a in rows if a[0].method == "default"}
    sizes = (10, 30, 50, 100, 200, 1000)
    assert seeds == {(task, n): 50 for task in ("equation8", "classification") for n in sizes}


def test_the_published_figures_are_the_papers_in_its_order(shared_file):
    text = shared_file("paper.txt").read_text(encoding="utf-8")
    lines = re.findall(r"(?:\t\d+\.\d+){4,}", text)
    tables = [published.TABLE_1, published.TABLE_2, *published.TABLE_3.values(), published.TABLE_4]
    ours = [figures for table in (*tables, TABLE_5) for figures in table.values()]
    assert ours == [tuple(map(float, line.split())) for line in lines]
