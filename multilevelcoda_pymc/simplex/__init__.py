"""Geometry of the simplex, on arrays whose last axis holds the parts."""

from multilevelcoda_pymc.simplex.logratios import (
    aitchison_distance,
    alr,
    alr_inverse,
    clr,
    clr_inverse,
    ilr,
    ilr_inverse,
)
from multilevelcoda_pymc.simplex.operations import closure, perturb, power
from multilevelcoda_pymc.simplex.partitions import basis, partition, pivot_partition

__all__ = [
    "aitchison_distance",
    "alr",
    "alr_inverse",
    "basis",
    "closure",
    "clr",
    "clr_inverse",
    "ilr",
    "ilr_inverse",
    "partition",
    "perturb",
    "pivot_partition",
    "power",
]
