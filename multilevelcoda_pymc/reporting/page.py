"""`report`: one self-contained HTML page."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from os import PathLike

import jinja2
import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.effects.movable import all_movables
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.flat import STUBS, flat_table, printed
from multilevelcoda_pymc.io.rounding import NOTES, rounded
from multilevelcoda_pymc.labels import GivenLabels, Labels
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.reporting import means, results, sections, survival
from multilevelcoda_pymc.reporting.items import Exhibit, Finding, Item, Wording
from multilevelcoda_pymc.reporting.methods import methods
from multilevelcoda_pymc.simplex.operations import checked_finite

_DPI = 170
_PIXELS = 115  # on the screen, for each inch of a figure

type _Sections = dict[str, Iterable[Item]]


@shown_if_slow("Writing the report")
def report(
    m: Fit,
    path: str | PathLike[str],
    delta: float | None = None,
    *,
    move: tuple[str, str] | None = None,
    by: str | None = None,
    exposure: str | Mapping[str, float] | None = None,
    time: float | None = None,
    labels: GivenLabels = None,
    units: Mapping[str, str] | None = None,
    title: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write a results section as one HTML file. It holds no participant's rows or id.

    It has the findings in sentences, the flow of participants, table one, tables and figures,
    diagnostics, and a methods paragraph with references.

    Parameters
    ----------
    m, path
        A fit, and the file to write.
    delta
        The amount to move. By default about 10 minutes' share of a day.
    move
        The giving and the receiving part that the findings tell of. By default the clearest pair.
    by
        One of the model's columns, to split table one by. By default a trial's arm.
    exposure
        For a joint model: adds the `mediation` of this.
    time
        For times to an event: how long after entry risks are given.
    labels, units
        New names for columns, parts and levels; and the units of outcomes and parts.
    title, notes
        The page's title, and sentences to add on the participants.

    Returns
    -------
    None

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.report(mc.datasets.example_fit(), "report.html", move=("SB", "MVPA"))
    """
    fits = checked_fit(m).outcomes
    names = Labels(labels)
    wording = Wording(dict(labels or {}), dict(units or {}))
    if delta is not None and (checked_finite(delta, "delta").ndim or delta <= 0):
        raise Error("delta must be one amount above zero, such as 10.")
    if time is not None and (checked_finite(time, "time").ndim or time <= 0):
        raise Error("time must be one length of follow-up above zero, such as 10.")
    surfaces = [surface_of(own) for own in fits]
    if time and not any(map(survival.is_survival, surfaces)):
        raise Error("time= is for times to an event, in the cox or weibull family. Drop it.")
    pair = _checked_move(move, surfaces)
    if by in sections.id_columns(m):
        raise Error(f"A report names no level of {by}. Split table one by another column.")
    content: _Sections = {
        "Participants": [
            *dict.fromkeys(notes),
            *sections.participants(m, surfaces, by or means.arm(fits[0], surfaces[0])),
        ]
    }
    diagnostics: list[Iterable[Item]] = [sections.checks(m, wording)]
    analyses = []
    for own, surface in zip(fits, surfaces, strict=True):
        found, described = _results(own, surface, delta, pair, time, wording)
        whose = f": {_subject(surface)}" if fits[1:] else ""
        content |= {f"{heading}{whose}": items for heading, items in found.items()}
        analyses += [f"For {_subject(surface)}: {x}" for x in described] if fits[1:] else described
        if survival.is_survival(surface):
            diagnostics.append(survival.hazard_checks(own, surface, wording))
    if exposure is not None:
        content["Mediation"] = results.mediated(m, exposure, wording)
        analyses.append("Mediated effects are natural ones, averaged over the fitted rows.")
    paragraph, references = methods(m, surfaces, analyses)
    content["Diagnostics"] = chain(*diagnostics)
    appendix = chain(
        sections.model(m), sections.coefficients(m), sections.compositions(m, surfaces)
    )

    page = _Page(wording, m.formula, sections.private_subset(m))
    subject = names.sentence(" and ".join(map(_subject, surfaces)))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    shown = {names.sentence(heading): page.rendered(items) for heading, items in content.items()}
    shown["Methods"] = page.rendered([" ".join(paragraph.split())])
    shown["References"] = [{"reference": text} for text in references]
    shown["Appendix"] = page.rendered(appendix)
    text = environment.get_template("page.html").render(
        title=title or f"Analysis of {subject}",
        unconverged=bool(m.convergence_problems()),
        problems=sections.problems(m),
        findings=page.findings,
        sections={heading: items for heading, items in shown.items() if items},
    )
    write_file(path, text.encode())


def _checked_move(move: object, surfaces: Sequence[Surface]) -> tuple[str, str] | None:
    if move is None:
        return None
    pair = column_names(move, "move")  # type: ignore[arg-type]
    known = [own.parts for surface in surfaces for own in all_movables(surface)]
    if len(pair) != 2 or not any(set(pair) <= set(parts) for parts in known):
        choices = listing(dict.fromkeys(chain(*known)), 20) or "a composition among the predictors"
        raise Error(f"move must be the giving and the receiving part, out of {choices}.")
    return pair


def _results(
    m: Fit,
    surface: Surface,
    delta: float | None,
    pair: tuple[str, str] | None,
    time: float | None,
    wording: Wording,
) -> tuple[_Sections, list[str]]:
    """One outcome's sections, and how they were computed."""
    # A composition's effect on its own next day is among the coefficients.
    outcome = surface.response.composition
    moves = [
        results.Moves.of(surface, parts, delta, pair, wording)
        for parts in all_movables(surface)
        if not (outcome and parts.recipe and parts.recipe.is_shift_of(outcome))
    ]
    sets = means.adjusted_sets(m, surface, bool(moves))
    found: _Sections = {
        "Substitution": chain(*(results.substitutions(m, surface, own, wording) for own in moves))
    }
    described = results.described(surface, bool(sets), bool(moves))
    if survival.is_survival(surface):
        time = time or survival.default_time(m)
        found["Absolute risk"] = survival.risks(m, surface, moves, time, wording)
        described.append(survival.described(surface, time))
    heading = f"{means.ratio_name(surface) or 'Adjusted mean'}s"
    found[heading] = means.adjusted_means(surface, sets, wording)
    found["Pivot coordinates"] = results.pivots(m, moves, wording)
    return found, described


def _subject(surface: Surface) -> str:
    response = surface.response
    if response.composition:
        return "the composition"
    return f"time to {response.cause or response.event}" if response.event else response.name


class _Page:
    """Numbers the tables and figures, and gathers the findings."""

    def __init__(self, wording: Wording, formula: str, private: str) -> None:
        self._private = private
        self._formula = " ".join(formula.split())
        self.findings: list[str] = []
        self._labels = wording.labels
        self._names = wording.names
        self._counts: Counter[str] = Counter()

    def rendered(self, items: Iterable[Item]) -> list[dict[str, object]]:
        shown: list[dict[str, object]] = []
        for item in items:
            if isinstance(item, Finding):
                self.findings.append(item.text)
            elif isinstance(item, Exhibit):
                shown.append(self._exhibit(item))
            else:
                text = item.replace(self._private, "some ids left out") if self._private else item
                pieces = map(self._names.sentence, text.split(self._formula))
                shown.append({"text": self._formula.join(pieces)})
        return shown

    def _exhibit(self, item: Exhibit) -> dict[str, object]:
        kind = "Figure" if isinstance(item.content, Figure) else "Table"
        self._counts[kind] += 1
        heading = {
            "number": f"{kind} {self._counts[kind]}",
            "caption": self._names.sentence(item.caption),
        }
        if isinstance(item.content, Figure):
            buffer = io.BytesIO()
            item.content.savefig(buffer, format="png", dpi=_DPI)
            plt.close(item.content)
            image = base64.b64encode(buffer.getvalue()).decode()
            return heading | {"image": image, "width": round(_PIXELS * item.content.get_figwidth())}
        table = flat_table(rounded(item.content), self._labels, str)
        return heading | {
            "table": printed(table),
            "stubs": table.attrs[STUBS],
            "notes": table.attrs[NOTES],
        }
