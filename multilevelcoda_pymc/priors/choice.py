"""The priors in force: the defaults, with the user's replacements checked."""

import html
import inspect
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pymc as pm
from pymc.distributions.continuous import Continuous
from pymc.logprob.utils import ParameterValueError

from multilevelcoda_pymc.errors import Error, listing, nearest
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.priors.specs import (
    CONSTANT,
    HORSESHOE,
    SLOPE_SCALE,
    SUPPORTS,
    WIDTH,
    GivenPriors,
    PriorLike,
    PriorSpec,
    Slot,
    prior,
)
from multilevelcoda_pymc.priors.unknowns import Priors, Spreads

_LKJ = ("LKJCorr", "LKJ", "LKJCholeskyCov")
_JOINT_SPREAD = 0.6  # in outcome SDs: what the slopes of one learned scale add to η together
DOMAINS = {"positive": (0, np.inf), "unit": (0, 1), "signed": (-1, 1)}


class PriorTable(Mapping[str, PriorLike | float]):
    """Each parameter's `Prior`, or its value if it is fixed. `fit` accepts this as `priors=`."""

    def __init__(self, specs: Priors) -> None:
        self._specs = specs

    def __getitem__(self, name: str) -> PriorLike | float:
        from bambi import Prior

        spec = self._specs[name]
        return spec.args["value"] if spec.name == CONSTANT else Prior(spec.name, **spec.args)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        width = max(map(len, self._specs))
        return "\n".join(
            f"{name:<{width}} ~ {spec}"
            + ("  (at the predictors' centre)" if name.endswith("Intercept") else "")
            for name, spec in self._specs.items()
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def resolve(slots: Sequence[Slot], given: GivenPriors) -> tuple[dict[str, PriorSpec], list[str]]:
    """Every prior by name, and the names of those that the user set."""
    keys = {_squeezed(key): key for key in given}
    specs: dict[str, PriorSpec] = {}
    chosen: list[str] = []
    known = {SLOPE_SCALE: SLOPE_SCALE}

    def settle(slots: Sequence[Slot]) -> None:
        for slot in slots:
            own = {_squeezed(name): name for name in (slot.name, *slot.aliases)}
            known.update(own)
            specs[slot.name] = default = _spec(slot.default, slot)
            if names := [keys[name] for name in own if name in keys]:
                chosen.append(slot.name)
                spec = _spec(given[names[0]], slot)
                # A default that is handed back, as in priors=m.priors, stays the default.
                if (spec.name, spec.args) != (default.name, default.args):
                    specs[slot.name] = _checked(spec, slot)

    settle(slots)
    settle([scale.slots[0] for scale in learned_scales(specs)])
    for key in keys.keys() - known.keys():
        if not key.startswith(f"{SLOPE_SCALE}("):  # Its slopes may all have been given priors.
            hint = nearest(keys[key], known.values())
            raise Error(f"The model has no parameter {keys[key]!r} to put a prior on. {hint}")
    return specs, chosen


def learned_scales(priors: Priors) -> list[Spreads]:
    """One for each scale that these priors share."""
    names = [spec.scaled_by for spec in priors.values() if spec.scaled_by.startswith(SLOPE_SCALE)]
    scales = []
    for name in dict.fromkeys(names):
        size = _JOINT_SPREAD / (WIDTH * np.sqrt(names.count(name)))
        default = prior("HalfStudentT", nu=3, sigma=size)
        slot = Slot(name, (SLOPE_SCALE,), "positive", default, size / 3)
        scales.append(Spreads(name, SLOPE_SCALE, (name[len(SLOPE_SCALE) + 1 : -1],), (slot,)))
    return scales


def _squeezed(name: object) -> str:
    """The name without the spaces that formulas allow around operators."""
    return re.sub(r"\s*([|,~:*/+()-])\s*", r"\1", str(name).strip())


def _spec(value: object, slot: Slot) -> PriorSpec:
    if isinstance(value, PriorSpec):
        return value
    if isinstance(value, numbers.Real):
        return prior(CONSTANT, value=float(value))
    if not (hasattr(value, "name") and hasattr(value, "args")) or getattr(value, "dist", None):
        raise Error(
            f"The prior for {slot.name} must be a number to fix it at, or name a PyMC "
            f"distribution: mc.Prior('Normal', mu=0, sigma=1). Got {value!r}."
        )
    # Bambi writes a group SD's prior as the sigma of the effects' normal distribution.
    inner = value.args.get("sigma")
    if (
        slot.name.startswith("sd(")
        and value.name == "Normal"
        and hasattr(inner, "args")
        and value.args.get("mu", 0) == 0
    ):
        return _spec(inner, slot)
    try:
        return prior(
            value.name,
            **{key: np.asarray(x).item() for key, x in value.args.items() if x is not None},
        )
    except (TypeError, ValueError):
        raise Error(
            f"The arguments of the prior for {slot.name} must be single numbers: {value}. "
            "To vary them within a term, give each coefficient its own prior by name."
        ) from None


def _checked(spec: PriorSpec, slot: Slot) -> PriorSpec:
    refusal = f"{spec} cannot be the prior for {slot.name}:"
    if (spec.name == HORSESHOE) != (slot.domain == "sparse"):
        raise Error(
            f"{refusal} a horseshoe goes on all of a level's coordinates, such as 'ilr' or 'wilr', "
            "and on all their interactions."
        )
    if spec.name == HORSESHOE:
        return spec if spec.args else _spec(slot.default, slot)
    if slot.domain == "curve" and spec.name != "Dirichlet":
        if spec.name != "Normal" or spec.args.get("mu", 0) != 0:
            raise Error(
                f"{refusal} use Prior('Normal', mu=0, sigma=…), or Prior('Dirichlet', a=…)."
            )
    elif slot.domain in ("correlation", "simplex", "curve"):
        names, key = (_LKJ, "eta") if slot.domain == "correlation" else (("Dirichlet",), "a")
        if spec.name not in names or not 0 < spec.args.get(key, 0) < np.inf:
            raise Error(f"{refusal} use Prior({names[0]!r}, {key}=<a positive number>).")
        return prior(names[0], **{key: spec.args[key]})
    lowest, highest = DOMAINS.get(slot.domain, (-np.inf, np.inf))
    if spec.name == CONSTANT and slot.domain != "ordered":
        if not lowest < spec.args["value"] < highest:
            raise Error(f"{refusal} the value must lie between {lowest} and {highest}.")
        return spec
    distribution = getattr(pm, spec.name, None)
    if spec.name not in SUPPORTS and Continuous not in getattr(distribution, "__mro__", ()):
        hint = nearest(spec.name, set(pm.distributions.continuous.__all__) - {spec.name})
        raise Error(f"{refusal} that distribution is not supported. {hint}")
    accepted = set(inspect.signature(getattr(pm, spec.name).dist).parameters) - {"args", "kwargs"}
    for name in spec.args.keys() - accepted:
        raise Error(
            f"{refusal} it has no argument {name!r}. Its arguments are {listing(sorted(accepted))}."
        )
    try:
        with building_graphs():
            variable = getattr(pm, spec.name).dist(**spec.args)
            density = pm.logp(variable, np.float64(0.5)).eval(mode="FAST_COMPILE")
    except (TypeError, ValueError, NotImplementedError, ParameterValueError) as error:
        raise Error(f"{refusal} {error}. Check its arguments.") from None
    if np.isnan(density) or any(
        np.isinf(x) for k, x in spec.args.items() if k not in ("lower", "upper")
    ):
        raise Error(f"{refusal} its density is undefined. Check its arguments.")
    lower, upper = spec.bounds
    if (
        lower < lowest
        or upper > highest
        or (slot.domain == "ordered" and np.isfinite([lower, upper]).any())
    ):
        example = {"positive": "HalfNormal", "unit": "Beta", "signed": "Uniform"}.get(
            slot.domain, "Normal"
        )
        raise Error(f"{refusal} the parameter lies in ({lowest}, {highest}). Try {example}.")
    if slot.is_symmetric and (spec.name != "Normal" or spec.args.get("mu", 0) != 0):
        raise Error(f"{refusal} only Normal(mu=0, sigma=…) treats the parts alike.")
    return spec
