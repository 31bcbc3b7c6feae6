"""The `multilevelcoda` command."""

import typer

import multilevelcoda_pymc as mc

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Bayesian multilevel compositional data analysis."""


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
