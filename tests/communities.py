"""Species tables with known effects, made apart from the package."""

import numpy as np
import pandas as pd
from scipy import special

import multilevelcoda_pymc as mc


def names(count):
    return [f"sp{k}" for k in range(count)]


def community(sites=70, species=35, plots=10, seed=0, depth=120):
    """Counts from overdispersed chances, about half of them zero; and the true log slopes."""
    rng = np.random.default_rng(seed)
    plot = np.arange(sites) % plots
    water = 400 + 60 * rng.gamma(3, 1, sites) + 30 * rng.normal(size=plots)[plot]
    slopes = rng.normal(0, 0.004, species)
    logs = np.linspace(2.2, -2.2, species) + np.outer(water - water.mean(), slopes)
    logs += rng.normal(0, 0.4, (plots, species))[plot] + rng.normal(0, 0.7, (sites, species))
    logs += np.outer(rng.normal(size=sites), rng.normal(0, 0.5, species))
    totals = 1 + rng.poisson(rng.lognormal(np.log(depth), 0.5, sites))
    counts = rng.multinomial(totals, special.softmax(logs, axis=1))
    counts[rng.integers(sites, size=species), np.arange(species)] += 1
    table = pd.DataFrame(counts, columns=names(species))
    shade = rng.choice(["open", "shaded"], sites)
    table = table.assign(water=water, plot=plot, shade=shade, year=np.arange(sites) // plots)
    return table, pd.Series(slopes - slopes.mean(), names(species))


def kept(table, **options):
    return mc.complr(table, [x for x in table if x.startswith("sp")], zeros="keep", **options)
