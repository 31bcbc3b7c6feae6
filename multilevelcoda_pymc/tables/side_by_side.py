"""`table`: several models or outcomes side by side."""

from collections.abc import Mapping

import pandas as pd

from multilevelcoda_pymc.columns.response import count_events
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.rounding import captioned
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import interval_text, notes_for
from multilevelcoda_pymc.questions.coefficients import coefficients

type Results = Mapping[str, Estimates | Fit]


def table(
    results: Results,
    ci_prob: float = 0.95,
    digits: int | None = None,
    labels: GivenLabels = None,
    *,
    exponentiate: bool = False,
) -> pd.DataFrame:
    """A column of "estimate [lower, upper]" for each result, with their rows lined up.

    Parameters
    ----------
    results
        Names, each with a result or a fit. A fit gives its slopes and the size of its sample.
    ci_prob
        The probability within the intervals.
    digits
        Decimals. By default each column has those that its precision supports.
    labels
        New names for parts, levels and columns.
    exponentiate
        Give the fits' slopes as odds, hazard or rate ratios.

    Returns
    -------
    pandas.DataFrame
        Of text. Its `attrs` hold the title and notes that `export` prints.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> m = mc.datasets.example_fit()
    >>> moves = {f"{x} minutes": mc.reallocate(m, {"walk": {"SB": -x, "LPA": x}}) for x in (10, 30)}
    >>> list(mc.table(moves))
    ['10 minutes', '30 minutes']
    """
    found = as_estimates(results, exponentiate)
    keys, summaries = aligned(found, ci_prob)
    columns = {
        name: interval_text(own, found[name].null, digits).set_axis(own.set_index(keys).index)
        for name, own in summaries.items()
    }
    rows = pd.concat(list(columns.values())).index.unique()
    if keys == ["parameter"]:
        columns = {name: pd.concat([own, _sizes(results[name])]) for name, own in columns.items()}
        rows = rows.append(pd.concat(list(columns.values())).index.unique().drop(rows)).rename(
            "parameter"
        )
    cells = pd.DataFrame({name: own.reindex(rows) for name, own in columns.items()}).fillna("")
    notes = notes_for(cells, ci_prob, [own.null for own in found.values()])
    title, *others = dict.fromkeys(own.quantity for own in found.values())
    if others:
        notes += [f"{name}: {own.quantity}." for name, own in found.items()]
    return captioned(cells, "Estimates" if others else title, notes, labels)


def as_estimates(results: Results, exponentiate: bool) -> dict[str, Estimates]:
    if not isinstance(results, Mapping) or not results:
        raise Error('Name each result: {"Unadjusted": first, "Adjusted": second}.')
    for name, own in results.items():
        if not isinstance(own, Estimates | Fit):
            raise Error(f"{name!r} is a {type(own).__name__}. Pass a result itself, or a fit.")
    return {
        name: coefficients(own, exponentiate) if isinstance(own, Fit) else own
        for name, own in results.items()
    }


def aligned(
    results: Mapping[str, Estimates], ci_prob: float
) -> tuple[list[str], dict[str, pd.DataFrame]]:
    """The keys that any result has, and each one's summary with all of them."""
    keys = list(dict.fromkeys(str(key) for own in results.values() for key in own.keys))
    if not set(keys).intersection(*(own.keys for own in results.values())):
        raise Error("These results have no column in common. Give each kind a table of its own.")
    summaries = {
        name: own.summary(ci_prob).assign(**{key: "" for key in keys if key not in own.keys})
        for name, own in results.items()
    }
    # One outcome of each is what the results' own names say.
    if "outcome" in keys[1:] and all(own["outcome"].nunique() == 1 for own in summaries.values()):
        keys.remove("outcome")
    if keys[1:] and all(set(own.get("level", [""])) == {"aggregate"} for own in summaries.values()):
        keys.remove("level")
    return keys, summaries


def _sizes(m: Estimates | Fit) -> pd.Series:
    if not isinstance(m, Fit):
        return pd.Series(dtype=str)
    counts = {"Rows": float(len(m.data))}
    for ids in m.design.groupings:
        counts[f"Levels of {':'.join(ids)}"] = len(clusters(m.data, ids).categories)
    for own in (own for own in m.outcomes if own.equation.response.event):
        name = f"Events {own.equation.name}".strip()
        counts[name] = count_events(own.equation.response, own.encoded.outcome)
    return pd.Series({name: f"{count:,.0f}" for name, count in counts.items()})
