"""`report`: one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.analysis.movable import all_movables
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.files import replacing
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.surface import checked_fit, surface_of
from multilevelcoda_pymc.reporting import sections
from multilevelcoda_pymc.reporting.methods import methods
from multilevelcoda_pymc.simplex.operations import checked_finite

_DPI = 130


def report(
    m: Fit,
    path: str | PathLike[str],
    delta: float | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the sample, model, checks, results and a methods paragraph as one HTML file.

    It holds no participant's rows or id. `delta` is the amount moved in the substitution tables,
    by default about 10 minutes' share of a day. `labels` renames parts and the outcome, and
    `notes` are added to the description of the sample.
    """
    surface, labels = surface_of(checked_fit(m)), dict(labels or {})
    if delta is not None and (checked_finite(delta, "delta").ndim or delta <= 0):
        raise Error("delta must be one amount above zero, such as 10.")
    movables = all_movables(surface)
    deltas = [delta or float(f"{parts.total / 144:.1g}") for parts in movables]
    paragraph, references = methods(m, surface, deltas[0] if deltas else None)
    content = {
        "Sample": [*notes, *sections.sample(m, surface)],
        "Model and priors": sections.model(m),
        "Checks": sections.checks(m, labels),
        "Coefficients": sections.coefficients(m),
        "Adjusted means": sections.outcome_means(m, surface, labels)
        if surface.response.composition or not movables
        else (),
        "Pivot coordinates": sections.pivots(m, movables, labels),
        "Substitution": (
            x
            for parts, own in zip(movables, deltas, strict=True)
            for x in sections.substitutions(surface, parts, own, labels)
        ),
        "Methods": [paragraph, *references],
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    name = "the composition" if surface.response.composition else surface.response.name
    page = environment.get_template("page.html").render(
        title=title or f"Analysis of {labels.get(name, name)}",
        unreliable=bool(m.problems()),
        sections={
            heading: shown
            for heading, items in content.items()
            if (shown := [_rendered(x, labels) for x in items])
        },
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _rendered(item: Any, labels: dict[str, str]) -> dict[str, Any]:
    if isinstance(item, pd.DataFrame):
        table = item.rename(index=labels, columns=labels)
        return {
            "table": table.to_html(
                border=0,
                na_rep="",
                formatters={"r_hat": "{:.2f}".format},
                float_format=lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}",
            )
        }
    if isinstance(item, Figure):
        buffer = io.BytesIO()
        item.savefig(buffer, format="png", dpi=_DPI)
        plt.close(item)
        text = item.get_supylabel() or item.get_supxlabel()
        return {
            "image": base64.b64encode(buffer.getvalue()).decode(),
            "width": round(96 * item.get_figwidth()),
            "text": text,
        }
    return {"text": item}
