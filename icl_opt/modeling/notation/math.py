"""Pieces of a formula, each in plain text and in LaTeX. A user's words stay words in both."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from icl_opt.errors import printable

_GREEK = re.compile(
    "alpha|beta|epsilon|zeta|eta|iota|kappa|mu|nu|rho|tau|chi"
    "|[gG]amma|[dD]elta|[tT]heta|[lL]ambda|[xX]i|[pP]i|[sS]igma|[uU]psilon|[pP]hi|[pP]si|[oO]mega"
).fullmatch
# In math mode, since a notebook's MathJax reads no escapes inside \text.
_ESCAPES = {char: "\\" + char for char in "_%#&${} "} | {
    "\\": r"\backslash",
    "^": r"\wedge",
    "~": r"\sim",
    "-": r"\text{-}",
}


class Level(IntEnum):
    """How tightly a piece holds together."""

    SUM = 0
    ENTRYWISE = 1
    PRODUCT = 2
    POWER = 3
    ATOM = 4


class Math(NamedTuple):
    text: str
    latex: str
    level: Level = Level.ATOM

    def at(self, level: Level) -> Math:
        """The piece in brackets, unless it holds together that tightly."""
        return self if self.level >= level else fill("({})", "({})", self)


NOTHING = Math("", "")


def fill(text: str, latex: str, *parts: Math, level: Level = Level.ATOM) -> Math:
    """Two templates with the parts in place of each `{}`. Other braces stay as they are."""

    def filled(template: str, pieces: Sequence[str]) -> str:
        pairs = zip(template.split("{}"), [*pieces, ""], strict=True)
        return "".join(piece for pair in pairs for piece in pair)

    texts, latexes = [part.text for part in parts], [part.latex for part in parts]
    return Math(filled(text, texts), filled(latex, latexes), level)


def joined(parts: Iterable[Math], text: str = ", ", latex: str = r",\ ") -> Math:
    parts = list(parts)
    texts, latexes = (part.text for part in parts), (part.latex for part in parts)
    return Math(text.join(texts), latex.join(latexes), Level.SUM)


def words(text: str) -> Math:
    """Any text, upright."""
    text = printable(text)
    return Math(text, rf"\mathrm{{{''.join(map(_escaped, text))}}}")


def _escaped(char: str) -> str:
    if char.isascii():
        return char if char.isalnum() else f"{{{_ESCAPES.get(char, char)}}}"
    script, *_, name = unicodedata.name(char, "?").replace("LAMDA", "LAMBDA").split() * 2
    name = name.capitalize() if char.isupper() else name.lower()
    if script == "GREEK" and _GREEK(name):
        return f"{{\\{name}}}"
    # pdfLaTeX has the accented letters of Latin-1, and no other script.
    is_accented = char < "\u0100" and unicodedata.normalize("NFD", char)[0].isascii()
    return rf"\text{{{char}}}" if is_accented or char == "ß" else f"[U{{+}}{ord(char):04X}]"


def symbol(name: str, index: Math = NOTHING) -> Math:
    """A letter, a Greek letter by its name, or a word; perhaps with a subscript."""
    result = words(name)
    if _GREEK(name) or (len(name) == 1 and name.isascii() and name.isalpha()):
        result = Math(name, f"\\{name}" if _GREEK(name) else name)
    return fill("{}_{}", "{}_{{}}", result, index) if index.text else result


def number(value: float) -> Math:
    """To six digits, or a whole number to twelve."""
    text = f"{value + 0.0:.{12 if float(value).is_integer() else 6}g}"
    digits, _, exponent = text.partition("e")
    level = Level.SUM if value < 0 else Level.PRODUCT if exponent else Level.ATOM
    if math.isinf(value):
        return Math(text, text.replace("inf", r"\infty"), level)
    return Math(text, rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else text, level)


def call(name: str, *args: Math) -> Math:
    function = Math(name, words(name).latex.replace("mathrm", "operatorname", 1))
    return fill("{}({})", "{}({})", function, joined(args))


def equal(left: Math, right: Math) -> Math:
    return fill("{} = {}", "{} = {}", left, right)


def sized(name: Math, shape: Sequence[int]) -> Math:
    """The note that gives an array's shape."""
    if not shape:
        return fill("{}: scalar", r"{} \in \mathbb{R}", name)
    sides = joined(map(words, map(str, shape)), " x ", r" \times ")
    return fill("{}: {}", r"{} \in \mathbb{R}^{{}}", name, sides)


class Line(NamedTuple):
    """A line of a display: its keyword, its mathematics, and notes on the symbols in it."""

    keyword: str
    body: Math
    notes: Sequence[Math] = ()


# A longer line does not push the notes of the others aside.
_ALIGNED = 72


def as_text(lines: Sequence[Line]) -> str:
    keywords = max(len(line.keyword) for line in lines)
    widths = [len(line.body.text) for line in lines if line.notes]
    bodies = max((width for width in widths if width <= _ALIGNED), default=0)
    return "\n".join(
        (
            f"{line.keyword.ljust(keywords + 2 * bool(keywords))}{line.body.text.ljust(bodies)}   "
            f"{joined(line.notes).text}"
        ).rstrip()
        for line in lines
    )


def as_latex(lines: Sequence[Line]) -> str:
    """An `aligned` environment, for math mode. It needs amsmath and amssymb."""
    rows = [
        (rf"& \text{{{line.keyword}}} " if line.keyword else "& ")
        + f"&& {line.body.latex}"
        + (f" && {joined(line.notes).latex}" if line.notes else "")
        for line in lines
    ]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"
