"""Methods whose code lives in a higher layer, such as a result's `.plot()`.

The package's `__init__` says where each one is. It is imported when it is first called.
"""

from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Where a plot is drawn: in a new figure, in one axes, or in one for each of its panels.
type Place = Axes | Iterable[Axes] | None

_PLACES: dict[str, str] = {}


def attach(package: str, places: Mapping[str, str]) -> None:
    """Each method's name, with the 'module:function' in the package that implements it."""
    _PLACES.update({method: f"{package}.{place}" for method, place in places.items()})


def attached(method: str) -> Callable:
    return resolve_name(_PLACES[method])
