"""The fast backend. It alone uses the internals of NumPy, Numba, PyTensor and nutpie."""

from multilevelcoda_pymc.backends.native.evidence import log_evidence
from multilevelcoda_pymc.backends.native.recovery import with_group_effects
from multilevelcoda_pymc.backends.native.refits import Refits
from multilevelcoda_pymc.backends.native.sampling import sample
from multilevelcoda_pymc.backends.native.tails import extremes

__all__ = ["Refits", "extremes", "log_evidence", "sample", "with_group_effects"]
