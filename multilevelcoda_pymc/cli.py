"""The `multilevelcoda` command."""

import csv
import io
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from itertools import permutations
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.progress import progress, shown_if_slow

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Imputation(StrEnum):
    ZEROS = "zeros"
    ALL = "all"
    NONE = "none"
    KEEP = "keep"


@app.callback()
def main() -> None:
    """Bayesian multilevel compositional data analysis."""
    # An old console cannot show every letter, which must not lose a finished analysis.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def demo() -> None:
    """Fit the example data, and print what moving 10 minutes does to stress."""
    days = mc.datasets.load("sleep_wake")
    comp = mc.complr(days, parts=["TST", "WAKE", "MVPA", "LPA", "SB"], idvar="ID", total=1440)
    m = mc.fit("Stress ~ bilr + wilr + (1|ID)", comp, random_seed=1)
    print(m, end="\n\n")
    print("Difference in Stress when 10 minutes move from the column's part to the row's part")
    print(mc.substitution(m, delta=10).table(digits=2).to_string())
    print("Posterior means and 95% intervals; * the interval excludes 0. The data are simulated.")


@app.command()
def analyze(
    file: Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, SPSS, Stata or SAS file.")],
    parts: Annotated[str, Option(help="The part columns, separated by commas.")],
    formula: Annotated[str, Option(help='Such as "Stress ~ bilr + wilr + (1|ID)".')],
    idvar: Annotated[
        str, Option("--id", help="The cluster column, or several, outermost first.")
    ] = "",
    time: Annotated[
        str | None, Option(help="The column of dates, for ar and lag and their check.")
    ] = None,
    center: Annotated[
        str, Option(help="A cluster's mean: arithmetic, geometric or latent.")
    ] = "arithmetic",
    delta: Annotated[float | None, Option(help="The amount to move, in the total's units.")] = None,
    exposure: Annotated[str | None, Option(help="A column whose mediation to report.")] = None,
    horizon: Annotated[
        float | None, Option(help="How long after entry to give an event's risk.")
    ] = None,
    out: Annotated[Path, Option(help="The report to write.")] = Path("report.html"),
    export: Annotated[
        Path | None, Option(help="Also write the main table: .docx, .xlsx, .tex or .csv.")
    ] = None,
    figure: Annotated[
        Path | None, Option(help="Also write the main figure: .pdf, .png or .svg.")
    ] = None,
    move: Annotated[
        str | None, Option(help="The giving and the receiving part to feature: SB,MVPA.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(help='A name to show, such as "SB=Sitting". Repeat it.')
    ] = None,
    unit: Annotated[
        list[str] | None, Option(help='An outcome\'s unit: "pulse=beats per minute".')
    ] = None,
    min_wear: Annotated[
        float | None, Option(help="Keep only days whose parts add up to this much.")
    ] = None,
    min_days: Annotated[
        int | None, Option(help="Keep only people with this many valid days.")
    ] = None,
    total: Annotated[
        float | None, Option(help="What to close rows to, if their sums differ.")
    ] = None,
    rescale: Annotated[
        bool, Option("--rescale", help="Close rows to the total, though most are far from it.")
    ] = False,
    family: Annotated[
        str, Option(help="Such as bernoulli; with commas, one for each outcome.")
    ] = "gaussian",
    link: Annotated[str | None, Option(help="If not the family's default.")] = None,
    weights: Annotated[str | None, Option(help="The column of survey weights.")] = None,
    strata: Annotated[str | None, Option(help="The column of a survey's strata.")] = None,
    psu: Annotated[str | None, Option(help="The column of its sampling units.")] = None,
    subset: Annotated[str | None, Option(help='Fit only some rows: "Age >= 65".')] = None,
    impute: Annotated[
        Imputation,
        Option(help="Fill zeros and drop rows with gaps; fill both; refuse both; keep true zeros."),
    ] = Imputation.ZEROS,
    imputations: Annotated[
        int | None, Option(help="Impute this many times, covariates too, and pool the fits.")
    ] = None,
    detection_limit: Annotated[
        float | None, Option(help="By default each part's smallest positive value.")
    ] = None,
    rounded: Annotated[
        bool, Option("--rounded", help="Take every zero for a rounded small amount.")
    ] = False,
    save: Annotated[
        Path | None, Option(help="Also save the fit. It holds participant data.")
    ] = None,
    seed: Annotated[int, Option(help="The random seed.")] = 1,
    sheet: Annotated[
        str | None, Option(help="The workbook's sheet, if several have the parts.")
    ] = None,
    table: Annotated[
        str | None, Option(help="The table's title, if the file stacks several.")
    ] = None,
    levels: Annotated[
        list[str] | None, Option(help='Ordered categories: "health=poor,fair,good".')
    ] = None,
    durations: Annotated[
        str | None, Option(help="Whether 7:30 is h:mm or mm:ss, if that is unclear.")
    ] = None,
    decimal: Annotated[
        str | None, Option(help="The decimal mark, if the file leaves it unclear.")
    ] = None,
    encoding: Annotated[
        str | None, Option(help="If not UTF-8, or not what the file declares.")
    ] = None,
) -> None:
    """Fit a model to a data file, and write a report."""
    import matplotlib

    from multilevelcoda_pymc.columns.selection import Selection
    from multilevelcoda_pymc.files import check_outputs, replacing
    from multilevelcoda_pymc.io.reading import Spelling
    from multilevelcoda_pymc.reporting.items import Wording
    from multilevelcoda_pymc.reporting.main_results import check_suffixes, write_main_results
    from multilevelcoda_pymc.reporting.preparation import Closure, prepared

    matplotlib.use("Agg")
    names, ids, families = map(_listed, (parts, idvar, family))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            check_outputs(file, [out, *filter(None, [save, export, figure])])
            check_suffixes(export, figure)
            orders = {name: _listed(text) for name, text in _named("--levels", levels).items()}
            spelling = Spelling(sheet, table, decimal, encoding, durations, orders)
            labels = _named("--label", label)
            units = _named("--unit", unit)
            selection = Selection.of(weights, None, strata, psu, subset)
            closure = Closure(
                total,
                rescale,
                impute.value,
                detection_limit,
                rounded,
                center,
                imputations,
                seed,
                min_wear,
                min_days,
            )
            comps = prepared(
                file, names, ids, time, formula, families, selection, closure, spelling
            )
            fit: Callable[..., mc.Fit] = mc.fit_imputations if imputations else mc.fit
            m = fit(
                formula,
                comps if imputations else comps[0],
                families,
                [name.strip() or None for name in (link or "").split(",")],
                random_seed=seed,
                weights=weights,
                strata=strata,
                psu=psu,
                subset=subset,
                progressbar=sys.stderr.isatty(),
            )
            notes = [_without_rows(str(w.message)) for w in caught if w.category is mc.DataWarning]
            pair = move and _pair(move, comps[0].parts)
            with ExitStack() as outputs:  # No output changes unless all can be made.
                outputs.enter_context(
                    shown_if_slow("Writing the results") if sys.stderr.isatty() else progress(False)
                )
                page, *extras = (
                    x and outputs.enter_context(replacing(x)) for x in (out, export, figure)
                )
                assert page is not None
                options = {"exposure": exposure, "time": horizon, "notes": notes, "units": units}
                mc.report(m, page, delta, move=pair or None, labels=labels, **options)  # type: ignore[arg-type]
                write_main_results(m, delta, pair or None, Wording(labels, units), *extras)
                if save:
                    m.save(save)
        except mc.Error as error:
            typer.echo(f"Error: {_as_options(str(error))}", err=True)
            raise typer.Exit(1) from None
    for warning in caught:
        typer.echo(f"Warning: {warning.message}", err=True)
    typer.echo(f"{m}\n\nWrote {' and '.join(map(str, filter(None, [out, export, figure, save])))}")


def _listed(text: str) -> list[str]:
    """Names between commas. One that has a comma itself may be in double quotes."""
    names = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]


def _named(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or ()]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise mc.Error(f'Write {option} "name=text".')
    return {name.strip(): value.strip() for name, _, value in pairs}


def _pair(text: str, parts: tuple[str, ...]) -> tuple[str, str]:
    for pair in permutations(parts, 2):
        if _listed(text) in (list(pair), _listed(",".join(pair))):
            return pair
    raise mc.Error(f"--move takes the giving and the receiving part: {parts[0]},{parts[1]}.")


def _as_options(message: str) -> str:
    """The library's remedies, as they are typed on the command line."""
    message = re.sub(r",? (rescale|rounded)=True", r" --\1", message)
    message = re.sub(r"\btime=(?=\d| is for)", "--horizon ", message)
    message = re.sub(r'\b(sheet|table|decimal|encoding|durations)="([^"]*)"', r"--\1 \2", message)
    message = message.replace('complr(zeros="keep")', "--impute keep")
    message = re.sub(r"or use pandas.Categorical.*", 'or pass --levels "name=lowest,…".', message)
    return re.sub(r"\b(total|psu|strata|family|subset|center)=(?!~)", r"--\1 ", message)


def _without_rows(message: str) -> str:
    """The report names no participant's row."""
    return re.sub(r"( \(|, in )rows? \d[\d, ]*(and [\d,]+ more)?\)?", "", message)
