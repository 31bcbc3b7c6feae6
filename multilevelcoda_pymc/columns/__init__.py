"""A formula's expressions and left side, evaluated on a frame."""
