"""The kinds of term. A predictor lists its terms in this order."""

from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.horseshoe import Horseshoe
from multilevelcoda_pymc.terms.linear import Linear
from multilevelcoda_pymc.terms.monotonic import Monotonic
from multilevelcoda_pymc.terms.offset import Offset
from multilevelcoda_pymc.terms.part_group import PartGroup
from multilevelcoda_pymc.terms.row_noise import RowNoise
from multilevelcoda_pymc.terms.series import Autoregression, LatentSeries
from multilevelcoda_pymc.terms.smooth import Smooth
from multilevelcoda_pymc.terms.term import Term
from multilevelcoda_pymc.terms.tilts import Strata, TimeVarying

TERMS: tuple[type[Term], ...] = (
    Linear,
    Horseshoe,
    Monotonic,
    Smooth,
    FirstRows,
    Group,
    PartGroup,
    RowNoise,
    Offset,
    Autoregression,
    LatentSeries,
    Strata,
    TimeVarying,
)
FACTORS = tuple(factor for term in TERMS for factor in term.factor_kinds)
