"""Which equations' covariances are of low rank."""

from collections.abc import Sequence

from msgspec.structs import replace

from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.errors import Error, FormulaError, check_count
from multilevelcoda_pymc.model.statements import Statement

MOST_IN_FULL = 15  # parts
MAX_OUTCOME_PARTS = 200
_USUAL_RANK = 3
_MAX_RANK = 20

type Rank = int | str | None


def set_ranks(
    written: Sequence[Statement], recipes: Sequence[Coordinates], rank: Rank, is_sampled: bool
) -> None:
    """Give each compositional response its rank."""
    if rank not in (None, "full"):
        check_count('rank, unless it is "full",', rank, 1, _MAX_RANK)
    compositions = [(own, recipe) for own in written if (recipe := own.response.composition)]
    if isinstance(rank, int) and not compositions:
        raise Error("rank= is for a composition as the outcome. Drop it.")
    obstacle = _obstacle(written, recipes, is_sampled)
    for statement, recipe in compositions:
        count = len(recipe.parts)
        if count > MAX_OUTCOME_PARTS:
            raise FormulaError(
                f"An outcome may have {MAX_OUTCOME_PARTS} parts, and this has {count:,}. Merge "
                "the rare ones with comp.amalgamate, or choose some with comp.subset."
            )
        if obstacle and isinstance(rank, int):
            raise FormulaError(f"With {obstacle}, covariances must be in full. Drop rank=.")
        if rank != "full" and not obstacle and (rank or count > MOST_IN_FULL):
            wanted = min(int(rank or _USUAL_RANK), count - 1)
            statement.response = replace(statement.response, rank=wanted)


def _obstacle(
    written: Sequence[Statement], recipes: Sequence[Coordinates], is_sampled: bool
) -> str:
    sides = [side for own in written for side in own.sides().values()]
    names = (name.text for own in written for name in own.names())
    reasons = {
        "a survey's design": is_sampled,
        "ar": any(side.series for side in sides),
        "lags": any(name.startswith("lag(") for name in names),
        "(1|p|ID)": any(bar.key for side in sides for bar in side.bars),
        "latent means": any(recipe.center == "latent" for recipe in recipes),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")
