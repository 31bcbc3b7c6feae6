from .data.complr import complr as complr
from .inference.fitted import load as load
from .inference.run import fit as fit
