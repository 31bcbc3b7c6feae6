import matplotlib
import pytensor  # noqa: F401  It raises the recursion limit, which Hypothesis must not see.
import pytest

import multilevelcoda_pymc as mc
from tests.support import PARTS, fit, shared_csv

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def days():
    """40 people of the package's own example."""
    frame = mc.datasets.load("sleep_wake")
    return frame[frame["ID"] <= 40].copy()


@pytest.fixture
def comp(days):
    return mc.complr(days, PARTS, "ID")


@pytest.fixture(scope="session")
def example_fit():
    return fit(
        "Stress ~ bilr + wilr + (1|ID)", mc.complr(mc.datasets.load("sleep_wake"), PARTS, "ID")
    )


@pytest.fixture(scope="session")
def paper():
    """The paper's data."""
    frame = shared_csv("data/mcompd.csv")
    return mc.complr(frame.assign(High=(frame["Stress"] >= 5).astype(int)), PARTS, "ID", 1440)
