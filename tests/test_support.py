"""The tests' own assertions can fail."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.support import assert_agrees, assert_recovers

TABLE = pd.DataFrame({"parameter": ["a", "b"], "mean": 1.0, "sd": 0.1, "r_hat": 1.0})


@pytest.mark.parametrize(
    "change", [{"mean": [1, np.nan]}, {"sd": [0.1, np.nan]}, {"mean": [1, 2]}, {"sd": [0.1, 50]}]
)
def test_missing_distant_and_vague_estimates_fail(change):
    def fitted(table):
        return SimpleNamespace(summary=lambda: table.set_index("parameter"))

    assert_agrees(TABLE, TABLE, "parameter")
    assert_recovers(fitted(TABLE), {"a": 1, "b": 1})
    with pytest.raises(AssertionError):
        assert_agrees(TABLE.assign(**change), TABLE, "parameter")
    with pytest.raises(AssertionError):
        assert_recovers(fitted(TABLE.assign(**change)), {"a": 1, "b": 1})
