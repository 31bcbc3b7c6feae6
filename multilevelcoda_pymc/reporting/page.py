"""`report`: one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.movable import all_movables
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.reporting import results, sections, survival
from multilevelcoda_pymc.reporting.methods import methods
from multilevelcoda_pymc.reporting.sections import Item
from multilevelcoda_pymc.simplex.operations import checked_finite

_DPI = 130


def report(
    m: Fit,
    path: str | PathLike[str],
    delta: float | None = None,
    *,
    exposure: str | Mapping[str, float] | None = None,
    time: float | None = None,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the sample, model, checks, results and a methods paragraph as one HTML file.

    It holds no participant's rows or id. `delta` is the amount moved in the substitution tables,
    by default about 10 minutes' share of a day. `labels` renames parts and the outcome, and
    `notes` are added to the description of the sample. For a joint model, `exposure` adds its
    `mediation`. For times to an event, `time` is how long after entry risks are given.
    """
    fits = checked_fit(m).outcomes
    labels = dict(labels or {})
    if delta is not None and (checked_finite(delta, "delta").ndim or delta <= 0):
        raise Error("delta must be one amount above zero, such as 10.")
    if time is not None and (checked_finite(time, "time").ndim or time <= 0):
        raise Error("time must be one length of follow-up above zero, such as 10.")
    surfaces = [surface_of(own) for own in fits]
    if time and not any(map(survival.is_survival, surfaces)):
        raise Error("time= is for times to an event, in the cox or weibull family. Drop it.")
    content: dict[str, Iterable[Item]] = {
        "Sample": [*notes, *sections.sample(m, surfaces)],
        "Model and priors": sections.model(m),
        "Checks": sections.checks(m, labels),
        "Coefficients": sections.coefficients(m),
    }
    analyses = []
    for own, surface in zip(fits, surfaces, strict=True):
        found, described = _results(own, surface, delta, time, labels)
        whose = f": {_subject(surface, labels)}" if fits[1:] else ""
        content |= {f"{heading}{whose}": items for heading, items in found.items()}
        analyses += (
            [f"For {_subject(surface, labels)}: {x}" for x in described] if fits[1:] else described
        )
    if exposure is not None:
        content["Mediation"] = results.mediated(m, exposure, labels)
        analyses.append("Mediated effects are natural ones, averaged over the fitted rows.")
    content["Methods"] = methods(m, surfaces, analyses)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    subject = " and ".join(_subject(surface, labels) for surface in surfaces)
    page = environment.get_template("page.html").render(
        title=title or f"Analysis of {subject}",
        unconverged=bool(m.convergence_problems()),
        doubtful=bool(m.problems()),
        sections={
            heading: shown
            for heading, items in content.items()
            if (shown := [_rendered(x, labels) for x in items])
        },
    )
    write_file(path, page.encode())


def _results(
    m: Fit, surface: Surface, delta: float | None, time: float | None, labels: dict[str, str]
) -> tuple[dict[str, Iterable[Item]], list[str]]:
    """One outcome's sections, and how they were computed."""
    # A composition's effect on its own next day is among the coefficients.
    outcome = surface.response.composition
    movables = [
        x
        for x in all_movables(surface)
        if not (outcome and x.recipe and x.recipe.is_shift_of(outcome))
    ]
    sets = results.adjusted_sets(m, surface, bool(movables))
    moves = [(parts, delta or results.default_delta(surface, parts)) for parts in movables]
    means = "Hazard ratios" if surface.family.has_baseline else "Adjusted means"
    found: dict[str, Iterable[Item]] = {
        means: results.adjusted_means(surface, sets, labels),
        "Pivot coordinates": results.pivots(m, movables, labels),
        "Substitution": (
            item
            for parts, amount in moves
            for item in results.substitutions(surface, parts, amount, labels)
        ),
    }
    described = results.described(surface, bool(sets), bool(movables))
    if survival.is_survival(surface):
        time = time or survival.default_time(m)
        found["Absolute risk"] = survival.risks(m, surface, moves, time, labels)
        found["Proportional hazards"] = survival.hazard_checks(m, surface, labels)
        described.append(survival.described(surface, time))
    return found, described


def _subject(surface: Surface, labels: dict[str, str]) -> str:
    response = surface.response
    name = (
        "the composition"
        if response.composition
        else str(response.cause or response.event or response.name)
    )
    return f"time to {labels.get(name, name)}" if response.event else labels.get(name, name)


def _rendered(item: Item, labels: dict[str, str]) -> dict[str, object]:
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
