"""A few numbers that tell two users' families of one name apart."""

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import is_built_in
from multilevelcoda_pymc.families.row_kinds import log_likelihood
from multilevelcoda_pymc.graphs import building_graphs


def fingerprint(family: Family, link: str) -> tuple[float, ...]:
    """The family's mean and log-density at fixed points. Unlike its code, they never change."""
    has_vectors = family.is_vector or family.prepare or any(p.labels for p in family.parameters)
    if is_built_in(family) or has_vectors:
        return ()
    y = np.array([[-1.5, 0, 0.25, 0.8, 1, 2, 3]])
    y = y[:, family.support.contains(y)[0] & ((y[0] % 1 == 0) | (not family.is_discrete))]
    eta = LINKS[link].forward(np.full((1, *y.shape), 0.6))
    others = {p.name: np.full((1, 1), 0.7 / (1 + k / 9)) for k, p in enumerate(family.parameters)}
    model = LINKS[link], Response("y", ())
    mean = family.expected(family.values(*model, {family.parent: eta}, others))
    with building_graphs():
        tensors = {name: pt.as_tensor(values) for name, values in others.items()}
        p = family.values(*model, {family.parent: pt.as_tensor(eta)}, tensors)
        data = {"y": pt.as_tensor(y), "trials": pt.as_tensor(np.full(y.shape, 3.0))}
        graph = pt.as_tensor(log_likelihood(family, "none", data, p))
        density = graph.eval(mode="FAST_COMPILE")
    return tuple(np.nan_to_num(np.append(mean, density), posinf=0, neginf=0).tolist())
