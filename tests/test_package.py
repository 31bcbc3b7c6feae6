"""The command line, and every example in the manual and the notebooks."""

import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest
from typer.testing import CliRunner

import multilevelcoda_pymc as mc
from docs import refresh
from multilevelcoda_pymc.cli import app
from tests.support import ROOT

PAGES = [page for page in refresh.PAGES if "```python" in page.read_text()]


def test_demo_prints_the_substitution_table():
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert len(re.findall(r"-?\d\.\d\d \[-?\d\.\d\d, -?\d\.\d\d\]", result.stdout)) == 40


def test_importing_loads_no_heavy_library():
    script = (
        "import sys, multilevelcoda_pymc.cli; sys.exit(bool({'pymc', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_public_interface():
    import bambi

    assert mc.Prior is bambi.Prior
    assert issubclass(mc.Error, ValueError)
    reference = (ROOT / "docs/api.md").read_text()
    assert [
        name for name in mc.__all__ if not (getattr(mc, name) and f"`{name}" in reference)
    ] == []


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run_and_show_what_it_says(page):
    """Digits may differ between processors, and words may not."""
    images = []
    text = refresh.refreshed(page, lambda figure, path: images.append(path))
    words = re.compile(r"[A-Za-z_]{2,}")
    assert set(words.findall(text)) == set(words.findall(page.read_text()))
    assert "```text" in text or "![" in text
    assert all(path.is_file() for path in images)


def test_the_site_builds_with_every_name_and_no_broken_link(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True
    )
    searched = set(
        re.findall(r"#multilevelcoda_pymc\.(\w+)", (tmp_path / "site/search.json").read_text())
    )
    assert set(mc.__all__) - searched == {"Prior"}  # which is Bambi's


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(path, tmp_path):
    notebook = nbclient.NotebookClient(
        nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
