"""Methods whose code lives in a higher layer, such as a result's `.plot()`.

The package's `__init__` says where each one is. It is imported when it is first called.
"""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name

_PLACES: dict[str, str] = {}


def attach(package: str, places: Mapping[str, str]) -> None:
    """Each method's name, with the 'module:function' in the package that implements it."""
    _PLACES.update({method: f"{package}.{place}" for method, place in places.items()})


def attached(method: str) -> Callable:
    return resolve_name(_PLACES[method])
