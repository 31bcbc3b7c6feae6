"""Bayesian multilevel compositional data analysis."""

import lazy_loader

from multilevelcoda_pymc import attached

# Names are listed in __init__.pyi and imported on first use, which keeps `import` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

attached.attach(
    __name__,
    {
        "Composition.amalgamate": "data.coarser:amalgamate",
        "Composition.subset": "data.coarser:subset",
        "Composition.plot": "plots.composition:plot_composition",
        "Estimates.plot": "plots.forest:plot_estimates",
        "Fit.plot": "plots.forest:plot_parameters",
        "Fit.predict": "prediction.predict:predict",
        "GoodnessOfFit.plot": "plots.goodness:plot_goodness_of_fit",
        "MarginalMeans.plot": "plots.means:plot_means",
        "Optimum.plot": "plots.ternary:plot_response_surface",
        "Prediction.plot": "plots.predictions:plot_predictions",
        "ProportionalHazards.plot": "plots.survival:plot_proportional_hazards",
        "R2Partition.plot": "plots.importance:plot_partition",
        "Study.plot": "plots.study:plot_study",
        "Substitution.plot": "plots.substitution:plot_substitution",
        "table": "tables.side_by_side:table",
        "ZeroPatterns.plot": "plots.composition:plot_patterns",
    },
)
