"""The examples in the README and the manual run. The blocks of one page share a namespace."""

import re
from pathlib import Path

import pytest

import adjoin
from tests.support.ascend.checks import needs_compiler

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block, padded so that tracebacks give the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in BLOCK.finditer(text)]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, page, "exec"), namespace)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if examples(page)]
PAGE_MARKS = {"ascend.md": needs_compiler}


@pytest.mark.parametrize("page", [pytest.param(p, id=p.name, marks=PAGE_MARKS.get(p.name, ())) for p in PAGES])
@pytest.mark.filterwarnings("ignore::adjoin.compat.errors.AscendWarning")
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    request.addfinalizer(adjoin.compat.uninstall)
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_manual_has_examples():
    assert {"guide.md", "numerics.md", "schedules.md"} <= {page.name for page in PAGES}


def test_a_wrong_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```text\nnot Python\n```\n\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError) as failure:
        run_examples(page)
    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 10)
