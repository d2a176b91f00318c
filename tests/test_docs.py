"""Run the Python examples of every page, except those marked as spending money."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXTRAS = {"extending.md": ["torch", "pyoperon"]}


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    for library in EXTRAS.get(page.name, []):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_fourier_example_is_short_and_learns():
    pytest.importorskip("torch")
    rows, *others = examples(ROOT / "docs" / "extending.md")
    (fourier,) = (example for example in others if "class Fourier" in example)
    exec(rows + fourier, found := {})
    result, energy = found["result"], found["y"].to_numpy()[::20]
    assert len(fourier.splitlines()) < 30
    assert abs(result.exact - energy).max() < 0.1 * energy.std()
    assert abs(result.values - energy).mean() < 0.2 * energy.std()
