"""Run the examples of every page, except those marked as spending money."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from braket_evqkan.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS = re.compile(EXAMPLE.pattern.replace("python", "sh"), EXAMPLE.flags)
EXTRAS = {"extending.md": ["torch", "pyoperon"]}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.usefixtures("clone")
def test_examples_run(page):
    for library in EXTRAS.get(page.name, []):
        pytest.importorskip(library)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_newcomers_commands_run_as_typed(page):
    blocks = COMMANDS.findall((ROOT / page).read_text(encoding="utf-8"))
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("evqkan")]
    assert len(lines) > 3
    assert [line for line in lines if main(shlex.split(line, comments=True)[1:])] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_fourier_example_is_short_and_learns():
    pytest.importorskip("torch")
    rows, *others = examples(ROOT / "docs" / "extending.md")
    (fourier,) = (example for example in others if "class Fourier" in example)
    exec(rows + fourier, found := {})
    result, energy = found["result"], found["y"].to_numpy()[::20]
    assert len(fourier.splitlines()) < 30
    assert abs(result.exact - energy).max() < 0.1 * energy.std()
    assert abs(result.values - energy).mean() < 0.2 * energy.std()
