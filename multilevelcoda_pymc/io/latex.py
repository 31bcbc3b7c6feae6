"""Text as pdfLaTeX prints it."""

import unicodedata

_WORDS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "|": "bar",
    "<": "less",
    ">": "greater",
    "†": "dagger",
}
_MATHEMATICS = {
    "−": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "√": r"\surd",
    "∞": r"\infty",
    "ς": r"\varsigma",
    "λ": r"\lambda",
    "Λ": r"\Lambda",
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
}
_GREEK = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΥΦΨΩ"


def typeset(text: str) -> str:
    """Accented Latin letters are left as they are. So are other scripts, which need XeLaTeX."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped  # \\ would read them.


def _character(character: str) -> str:
    if character in _WORDS:
        return rf"\text{_WORDS[character]}{{}}"
    if character in "&%$#_{}":
        return f"\\{character}"
    if character in _MATHEMATICS:
        return f"${_MATHEMATICS[character]}$"
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1]
        return f"$\\{name.lower() if character.islower() else name.capitalize()}$"
    kind, _, _ = unicodedata.decomposition(character).partition(" ")
    if kind in ("<sub>", "<super>"):
        return rf"\text{kind[1:-1]}script{{{typeset(unicodedata.normalize('NFKC', character))}}}"
    return character
