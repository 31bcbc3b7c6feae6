"""Run the manual's examples, and write what they show into its pages.

A `text` fence after a Python block holds the block's last value, and an image there is that value's
figure. Usage: python docs/refresh.py [PAGE ...]
"""

import ast
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

_DOCS = Path(__file__).resolve().parent
PAGES = [_DOCS.parent / "README.md", *sorted(_DOCS.glob("*.md"))]
_BLOCK = re.compile(
    r"```python\n(?P<code>.*?)```"
    r"(\n\n(?P<text>```text\n.*?```)|(?=\n\n!\[[^]]*\]\((?P<image>[^)]+)\)))?",
    re.DOTALL,
)


def refreshed(page: Path, keep: Callable[[Figure, Path], None]) -> str:
    """The page's text with today's output. Its figures are handed to `keep`."""
    names: dict[str, object] = {}

    def run(block: re.Match[str]) -> str:
        value = _last_value(block["code"], page.name, names)
        if block["image"]:
            assert isinstance(value, Figure)
            keep(value, page.parent / block["image"])
        if not block["text"]:
            return block[0]
        return f"```python\n{block['code']}```\n\n```text\n{_shown(value)}\n```"

    with TemporaryDirectory() as folder, chdir(folder):
        return _BLOCK.sub(run, page.read_text("utf-8"))


def _last_value(code: str, source: str, names: dict[str, object]) -> object:
    tree = ast.parse(code)
    if isinstance(last := tree.body[-1], ast.Expr):
        tree.body[-1] = ast.Assign([ast.Name("_", ast.Store())], last.value)
    exec(compile(ast.fix_missing_locations(tree), source, "exec"), names)
    return names.pop("_", None)


def _shown(value: object) -> str:
    if isinstance(value, pd.DataFrame | pd.Series):
        value = value.to_string(float_format=lambda x: f"{x:.0f}" if abs(x) > 999 else f"{x:.3g}")
    return "\n".join(line.rstrip() for line in str(value).splitlines())


if __name__ == "__main__":
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", UserWarning)
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        text = refreshed(page, lambda figure, path: figure.savefig(path, dpi=120))
        page.write_text(text, "utf-8")
