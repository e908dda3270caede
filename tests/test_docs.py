"""The examples in the README and the docs run, and show what they say."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

from sklearn_treestab.metrics import get_measure_names
from tests.test_structure import PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = {
    "quickstart": "Report this figure",
    "retraining": "grown",
    "life_cycle": "Approved in month 7",
    "mixed_columns": "plan = basic then leaves",
    "two_versions": "edit distance",
    "choosing_a_learner": "Holm's correction",
    "inside_a_forest": "The most typical tree",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [name for name in PAGES if ">>>" in PAGES[name]])
def test_sessions_in_pages(page):
    text = re.sub(r"^```.*", "", PAGES[page], flags=re.M)
    test = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


@pytest.mark.parametrize(
    "path", sorted((ROOT / "docs/examples").glob("*.py")), ids=lambda p: p.stem
)
def test_examples(path, capsys):
    runpy.run_path(str(path))
    printed = capsys.readouterr().out
    assert EXAMPLES[path.stem] in printed
    assert path.stem != "quickstart" or len(printed.splitlines()) <= 24
    assert path.name in PAGES["examples.md"]


def test_the_readme_program(capsys):
    search, retraining = re.findall(r"```python\n(.*?)```", PAGES["README.md"], re.S)
    exec(search + retraining + "db.close()", {})
    assert "adjusted_region" in capsys.readouterr().out
    assert "<h1>" in Path("report.html").read_text(encoding="utf-8")
    assert "<h1>" in Path("changes.html").read_text(encoding="utf-8")


def test_every_measure_and_public_name_is_in_the_docs():
    manual = PAGES["measures.md"]
    assert [name for name in get_measure_names() if f"`{name}`" not in manual] == []
    assert [name for name in PUBLIC if f"   {name}\n" not in PAGES["api.md"]] == []
