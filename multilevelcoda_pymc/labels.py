"""The user's own names for columns, levels and parts, in tables, captions and figures."""

import re
from collections.abc import Mapping

from multilevelcoda_pymc.errors import Error

type GivenLabels = Mapping[str, str] | None


class Labels:
    """Turns values into the text shown."""

    def __init__(self, labels: GivenLabels = None) -> None:
        if not isinstance(labels, Mapping | None):
            raise Error("labels must be a dict of names and their text, such as {'SB': 'Sitting'}.")
        self._labels = {_text(old): str(new) for old, new in (labels or {}).items()}
        # A number in a sentence is an amount, and not the level that the user renamed.
        words = [x for x in self._labels if x and not re.fullmatch(r"[-\d.]+", x)]
        choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        self._words = re.compile(rf"(?<!\w)(?:{choices})(?!\w)") if words else None

    def __call__(self, value: object) -> str:
        text = _text(value)
        return self._shown(self._labels[text]) if text in self._labels else self.sentence(text)

    def sentence(self, text: str) -> str:
        """With every name in it replaced."""
        return self._shown(
            self._words.sub(lambda x: self._labels[x[0]], text) if self._words else text
        )

    def level(self, level: str) -> str:
        kind, _, idvar = level.partition("_")
        return (
            self(level) if level in self._labels else f"{kind.capitalize()} {self(idvar)}".strip()
        )

    def setting(self, name: str, value: object) -> str:
        """A key of a result, as a panel's title or a legend's entry."""
        if name == "level":
            return self.level(str(value))
        if name in ("to_part", "from_part"):
            return f"{'More' if name == 'to_part' else 'Less'} {self(value)}"
        if name == "delta":
            return f"Amount moved: {self(value)}"
        plain = ("part", "outcome", "term", "move", "contrast", "predictor", "parameter", "model")
        return self(value) if name in plain else f"{self(name)} = {self(value)}"

    def _shown(self, text: str) -> str:
        return text


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return str(value)
