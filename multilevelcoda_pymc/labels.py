"""The user's own names for columns, levels and parts, in tables, captions and figures."""

import re
from collections.abc import Mapping

from multilevelcoda_pymc.errors import Error

type GivenLabels = Mapping[str, str] | None

# Words of our own captions and notes, which are also common names of columns and levels.
_PLAIN_WORDS = re.compile(
    "a|A|after|all|amount|average|baseline|before|between|change|control|data|days?|effect|entry|"
    "event|first|group|high(er)?|hours|intervals?|last|less|level|low(er)?|mean|minutes|missing|"
    "model|more|move|no|none|one|other|outcome|part|people|range|rate|ratio|risk|rows|sample|"
    "share|time|total|usual|weights?|within"
)


class Labels:
    """Turns values into the text shown."""

    def __init__(self, labels: GivenLabels = None) -> None:
        if not isinstance(labels, Mapping | None):
            raise Error("labels must be a dict of names and their text, such as {'SB': 'Sitting'}.")
        self._labels = {_text(old): str(new) for old, new in (labels or {}).items()}
        # A number in a sentence is an amount, and not the level that the user renamed.
        names = {x: new for x, new in self._labels.items() if x and not re.fullmatch(r"[-\d.]+", x)}
        # A label that is already in place stays, so that labelling twice does no harm.
        self._names = {new: new for new in names.values() if new} | names
        choices = "|".join(map(_pattern, sorted(self._names, key=len, reverse=True)))
        self._words = re.compile(rf"(?<!\w)(?:{choices})(?!\w)") if names else None

    def __call__(self, value: object) -> str:
        text = _text(value)
        return self._shown(self._labels[text]) if text in self._labels else self.sentence(text)

    def sentence(self, text: str) -> str:
        """With every name in it replaced."""
        return self._shown(
            self._words.sub(lambda x: self._names[x[0]], text) if self._words else text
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
        if (pair := f"{name} = {_text(value)}") in self._labels:
            return self(pair)
        plain = ("part", "outcome", "term", "move", "contrast", "predictor", "parameter", "model")
        return self(value) if name in plain else f"{self(name)} = {self(value)}"

    def _shown(self, text: str) -> str:
        return text


def _pattern(name: str) -> str:
    """A plain word is a name only where no other word is next to it."""
    return rf"(?<!\w ){name}(?! \w)" if _PLAIN_WORDS.fullmatch(name) else re.escape(name)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return str(value)
