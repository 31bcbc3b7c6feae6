"""`flow`: what each step of preparation left out."""

import pandas as pd

from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import Frame, as_pandas
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.rounding import captioned


def flow(data: Fit | Composition | Frame) -> pd.DataFrame:
    """The flow of participants, from `from_episodes`, `valid_days`, `per_cluster`, `impute`, `fit`.

    Rows that you filtered out between those steps count under "Other reasons". A merge or a
    concatenation starts the count afresh.

    Parameters
    ----------
    data
        A fit, or the result of any of those steps, or a composition made from it.

    Returns
    -------
    pandas.DataFrame
        A row per step, with the rows `left_out` and the `rows` and `clusters` that remain.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"sleep": [450, 0, 480], "sit": [990, 600, None]})
    >>> mc.flow(mc.valid_days(days, ["sleep", "sit"], min_wear=1200))["rows"].tolist()
    [3, 2, 1]
    """
    if isinstance(data, Fit):
        steps = data.spec.flow if data.spec.flow.steps else Flow.of(data.data, (), "Fitted")
    elif isinstance(data, Composition):
        steps = Flow.of(data.data, data.coordinates[0].idvars)
    else:
        steps = Flow.of(as_pandas(data))
    return captioned(steps.table(), "Flow of participants", [], None)
