"""Bambi's prior object, in a module of its own so that Bambi loads only when it is used."""

from bambi import Prior

__all__ = ["Prior"]
