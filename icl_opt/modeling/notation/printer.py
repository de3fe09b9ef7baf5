"""CVXPY's trees as mathematics, with a symbol for each array."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import Node, given_name
from icl_opt.modeling.notation.math import (
    NOTHING,
    Level,
    Line,
    Math,
    call,
    equal,
    fill,
    joined,
    number,
    sized,
    symbol,
    words,
)

# A longer list of terms or arguments shows its ends, and a longer formula only its outer function.
_MOST_TERMS, _MOST_CHARACTERS = 14, 600
_PER_LINE = 3
_DOTS = Math("...", r"\dots")
_SILENT = {"Promote", "broadcast_to", "real", "conj"}
_TITLES = {
    "log_sum_exp": "logsumexp",
    "log_det": "logdet",
    "maximum": "max",
    "minimum": "min",
    "Trace": "tr",
    "diag_vec": "diag",
    "diag_mat": "diag",
    "GeoMean": "geo_mean",
    "MatrixFrac": "matrix_frac",
    "RiskSets": "risk_sets",
    "HuberPerspectiveAtom": "huber",
    "SuppFuncAtom": "support",
}
_NORMS = {"norm1": Math("1", "1"), "norm_inf": Math("inf", r"\infty"), "normNuc": Math("*", "*")}
_RELATIONS = {
    "Inequality": ("{} <= {}", r"{} \le {}"),
    "Equality": ("{} = {}", "{} = {}"),
    "Zero": ("{} = 0", "{} = 0"),
    "NonPos": ("{} <= 0", r"{} \le 0"),
    "NonNeg": ("{} >= 0", r"{} \ge 0"),
    "PSD": ("{} >> 0", r"{} \succeq 0"),
}


class Variables:
    """A symbol for each variable: its name, or else w for the unknowns and u for any other."""

    def __init__(self, unknowns: Sequence[cp.Variable]) -> None:
        self._symbols: dict[int, Math] = {}
        for place, variable in enumerate(unknowns, 1):
            self._add(variable, "w", place if len(unknowns) > 1 else 0)
        self.unknowns = joined(self._symbols.values())

    def include(self, variable: cp.Variable) -> None:
        if variable not in self:
            self._add(variable, "u", 0)

    def __getitem__(self, variable: cp.Variable) -> Math:
        self.include(variable)
        return self._symbols[variable.id]

    def __contains__(self, variable: cp.Variable) -> bool:
        return variable.id in self._symbols

    def has(self, text: str) -> bool:
        return any(own.text == text for own in self._symbols.values())

    def _add(self, variable: cp.Variable, letter: str, index: int) -> None:
        name = given_name(variable)
        for count in itertools.chain([0 if name else index], itertools.count(2)):
            found = symbol(name or letter, words(str(count)) if count else NOTHING)
            if not self.has(found.text):
                self._symbols[variable.id] = found
                return


class Printer:
    """Writes trees, and notes what each new symbol stands for.

    Args:
        index: The subscript of the symbols for data.
        data: Arrays by their names. A constant with the entries of one gets that name.
    """

    def __init__(
        self, variables: Variables, index: Math = NOTHING, data: Mapping[str, Any] | None = None
    ) -> None:
        # The nodes are held, so that none is collected and its id used again.
        self._written: dict[int, tuple[Node, Math]] = {}
        self._symbols: list[tuple[Node, Math]] = []
        self._variables, self._index, self._data = variables, index, dict(data or {})
        self._arrays: dict[str, Any] = {}
        self._notes: list[Math] = []

    def know(self, node: Node, written: Math) -> None:
        """Write a node in this way from now on."""
        self._written[id(node)] = node, written
        self._symbols.append((node, written))

    def notes(self) -> list[Math]:
        """Those on the symbols that came up since the last call."""
        notes, self._notes = list(dict.fromkeys(self._notes)), []
        return notes

    def __call__(self, node: Node) -> Math:
        if id(node) not in self._written:
            written = self._leaf(node) if not node.args else self._operation(node)
            if len(written.text) > _MOST_CHARACTERS and isinstance(node, cp.Expression):
                written = call(_title(node), _DOTS)
            if not node.args:  # a parameter's value is noted on each line that has it
                return written
            self._written[id(node)] = node, written
        return self._written[id(node)][1]

    def lines(self, node: Node) -> list[Line]:
        """An expression with its notes. A sum has a few terms on each line."""
        if "AddExpression" not in trees.kinds(node) or id(node) in self._written:
            return [Line("", self(node), self.notes())]
        terms, result = self._grouped(node.args), []
        for start in range(0, len(terms), _PER_LINE):
            body = joined(map(self._signed, terms[start : start + _PER_LINE]), "", "")
            result.append(Line("", body if start else _opening(body), self.notes()))
        return result

    def _leaf(self, leaf: Node) -> Math:
        if isinstance(leaf, cp.Variable):
            return self._variables[leaf]
        value, name = leaf.value, given_name(leaf)
        if isinstance(leaf, cp.Parameter):
            written = getattr(leaf, "icl_symbol", None) or symbol(leaf.name())
            is_number = leaf.size == 1 and value is not None
            self._notes.append(
                equal(written, _number(value)) if is_number else sized(written, leaf.shape)
            )
            return written
        name = name or next((k for k, own in self._data.items() if mx.are_equal(own, value)), None)
        is_even = name is None and not sp.issparse(value) and np.all(value == value.flat[0])
        if is_even and (value.size == 1 or value.flat[0] in (0, 1)):
            return _number(value)
        return self._array(value, name)

    def _array(self, value: Any, name: str | None) -> Math:
        letters = "ABCDEFGH" if value.ndim > 1 else "abdefghk"
        names = itertools.chain(
            [name] if name else letters, (f"{name or letters[0]}{k}" for k in itertools.count(2))
        )
        for own in names:
            written = symbol(own, self._index)
            is_free = not (self._variables.has(own) or (own != name and own in self._data))
            if is_free and own not in self._arrays:
                self._arrays[own] = value
                is_data = own in self._data
                self._notes.append(
                    sized(written, value.shape) if is_data else _note(written, value)
                )
            if is_free and mx.are_equal(self._arrays[own], value):
                break
        return written

    def _operation(self, node: Node) -> Math:
        name = plain_name(node)
        if name in _SILENT or name.endswith("_wrap"):
            return self(node.args[0])
        if name in _RELATIONS:
            return fill(*_RELATIONS[name], *map(self, node.args))
        if name in _NORMS or name == "Pnorm":
            order = _NORMS.get(name) or _order(node, float(node.p))
            return self._along(node, _norm(self(node.args[0]), order))
        rule: Callable[[Node], Math | None] | None = getattr(self, f"_of_{name.lower()}", None)
        return (rule and rule(node)) or self._call(node)

    def _call(self, node: Node) -> Math:
        settings = [number(float(node.k))] if getattr(node, "k", 0) else []
        if hasattr(node, "M") and node.M.value != 1:
            settings = [self(node.M)]
        if hasattr(node, "alpha"):
            settings = [self(node.alpha)]
        if plain_name(node) == "GeoMean" and len(set(weights := trees.mean_weights(node))) > 1:
            settings = [self._array(np.array(weights, dtype=float), None)]
        args = _ends(trees.children(node), self, _DOTS)
        return self._along(node, call(_title(node), *args, *settings))

    def _along(self, node: Node, written: Math) -> Math:
        """An operation on a matrix, with its axis."""
        axis, dimensions = getattr(node, "axis", None), len(getattr(node.args[0], "shape", ()))
        if axis is None or dimensions < 2 or not isinstance(node, cp.Expression):
            return written
        is_by_rows = dimensions == 2 and axis in (-1, 1)
        if is_by_rows and written.text[0].isalpha():
            return Math(f"row{written.text}", written.latex.replace("{", "{row", 1))
        way = words("by rows" if is_by_rows else f"axis {axis}")
        return fill("{}[{}]", r"{}\,[{}]", written, way)

    def _of_addexpression(self, node: Node) -> Math:
        terms = _ends(self._grouped(node.args), self._signed, fill(" + {}", " + {}", _DOTS))
        return _opening(joined([t for t in terms if t.text[3:] != "0"] or terms[:1], "", ""))

    def _signed(self, term: Node | Math) -> Math:
        text, latex, _ = term if isinstance(term, Math) else self(term)
        sign = " - " if text.startswith("-") else " + "
        return Math(sign + text.removeprefix("-"), sign + latex.removeprefix("-"))

    def _grouped(self, terms: Sequence[Node]) -> list[Node | Math]:
        """The terms, with the known sums put together again that CVXPY has merged into them."""
        result: list[Node | Math] = list(terms)
        for node, written in self._symbols:
            own = list(map(id, node.args)) if "AddExpression" in trees.kinds(node) else []
            ids = list(map(id, result)) if own else []
            start = ids.index(own[0]) if own and own[0] in ids else 0
            if own and ids[start : start + len(own)] == own:
                result[start : start + len(own)] = [written]
        return result

    def _of_negexpression(self, node: Node) -> Math:
        return fill("-{}", "-{}", self(node.args[0]).at(Level.ENTRYWISE), level=Level.SUM)

    def _of_mulexpression(self, node: Node) -> Math:
        left, right = (self(arg).at(Level.PRODUCT) for arg in node.args)
        if "1" in (left.text, right.text) and node.args[0].shape[-1:] == (1,):  # a broadcast
            return right if left.text == "1" else left
        if node.args[0].ndim == 1:
            left = _transposed(left)
        return fill("{} {}", r"{}\, {}", left, right, level=Level.PRODUCT)

    def _of_multiply(self, node: Node) -> Math:
        first, second = sorted(node.args, key=lambda arg: not _is_scalar(arg))
        left, right = self(first), self(second).at(Level.PRODUCT)
        if not _is_scalar(first):
            left, right = left.at(Level.POWER), right.at(Level.POWER)
            return fill("{} .* {}", r"{} \odot {}", left, right, level=Level.ENTRYWISE)
        is_signed = not first.args or not first.args[0].args  # a number may keep its sign
        level = min(left.level, Level.PRODUCT) if is_signed else Level.PRODUCT
        left = left if is_signed else left.at(Level.PRODUCT)
        gap = (" * ", r" \cdot ") if right.text[0].isdigit() else (" ", r"\, ")
        return joined([left, right], *gap)._replace(level=level)

    def _of_divexpression(self, node: Node) -> Math:
        top, bottom = node.args
        is_total = plain_name(top) == "Sum" and top.size == 1 and isinstance(bottom, cp.Constant)
        if is_total and mx.are_equal(bottom.value, np.array(top.args[0].size)):
            return call("mean", self(top.args[0]))
        return _fraction(self(top), self(bottom))

    def _of_power(self, node: Node) -> Math:
        return _raised(self(node.args[0]), number(float(node.p.value)))

    def _of_abs(self, node: Node) -> Math:
        return fill("|{}|", r"\lvert {} \rvert", self(node.args[0]))

    def _of_quad_over_lin(self, node: Node) -> Math:
        top = self._along(node, _raised(_norm(self(node.args[0]), _order(node, 2)), number(2)))
        return top if (bottom := self(node.args[1])).text == "1" else _fraction(top, bottom)

    def _of_quadform(self, node: Node) -> Math:
        x, matrix = (self(arg).at(Level.ATOM) for arg in node.args)
        return joined([_transposed(x), matrix, x], " ", r"\, ")._replace(level=Level.PRODUCT)

    def _of_transpose(self, node: Node) -> Math | None:
        return _transposed(self(node.args[0])) if node.ndim == 2 else None

    def _of_reshape(self, node: Node) -> Math:
        (x,) = node.args
        if [n for n in node.shape if n > 1] == [n for n in x.shape if n > 1]:
            is_column = node.ndim > 1 and node.shape[0] > 1 and x.shape[-1:] != (1,)
            return call("column", self(x)) if is_column and node.shape[-1] == 1 else self(x)
        if node.ndim == 1 and x.ndim == 2:
            return call("vec", self(x) if node.order == "F" else _transposed(self(x)))
        shape = joined(map(number, node.shape), " x ", r" \times ")
        return call("reshape", self(x), shape, words(f"order {node.order}"))

    def _of_index(self, node: Node) -> Math:
        pairs = zip(node.key, node.args[0].shape, strict=True)
        key = ", ".join(_slice(part, length) for part, length in pairs)
        base = self(node.args[0]).at(Level.ATOM)
        return fill("{}[{}]", "{}[{}]", base, Math(key, key.replace(":", "{:}")))

    def _of_special_index(self, node: Node) -> Math:
        places = np.asarray(node._select_mat, dtype=float)  # noqa: SLF001 (it has no public form)
        base = self(node.args[0]).at(Level.ATOM)
        key = self._array(places, "J") if places.size > 1 else _number(places)
        return fill("{}[{}]", "{}[{}]", base if node.args[0].ndim == 1 else call("vec", base), key)

    def _of_perspective(self, node: Node) -> Math:
        return call("perspective", self(trees.functions_of(node)[0]), self(node.args[0]))


def _title(node: Node) -> str:
    name = getattr(node, "title", None) or plain_name(node)
    is_constraint = isinstance(node, cp.Constraint)
    return (
        "sum"
        if name == "AddExpression"
        else _TITLES.get(name, name if is_constraint else name.lower())
    )


def _ends(items: Sequence[Any], write: Callable[[Any], Math], dots: Math) -> list[Math]:
    if len(items) <= _MOST_TERMS:
        return list(map(write, items))
    return [*map(write, items[:2]), dots, write(items[-1])]


def _opening(terms: Math) -> Math:
    """Signed terms, as the start of a sum."""
    sign = "-" if terms.text.startswith(" -") else ""
    return Math(sign + terms.text[3:], sign + terms.latex[3:], Level.SUM)


def _is_scalar(node: Node) -> bool:
    return node.size == 1 or "Promote" in trees.kinds(node)


def _number(value: Any) -> Math:
    return number(float(trees.as_array(value).flat[0]))


def _note(name: Math, value: Any) -> Math:
    """The entries of a short vector, and else the shape."""
    if value.ndim > 1 or value.size > 4 or sp.issparse(value):
        return sized(name, value.shape)
    entries = joined(map(number, value.ravel()))
    return equal(name, entries.at(Level.ATOM) if value.ndim else entries)


def _slice(part: slice, length: int) -> str:
    """CVXPY's slices count no entry from the end, so a stop of −1 lies before the first."""
    places = range(part.start, -1 if part.stop is None else part.stop, part.step)
    if len(places) == 1:
        return str(places[0])
    if places == range(length):
        return ":"
    stop = "" if places.stop < 0 else places.stop
    return f"{places.start}:{stop}" + ("" if places.step == 1 else f":{places.step}")


def _order(norm: Node, p: float) -> Math:
    is_frobenius = p == 2 and norm.args[0].ndim > 1 and norm.axis is None
    return words("F") if is_frobenius else number(p)


def _norm(x: Math, order: Math) -> Math:
    return fill("||{}||_{}", r"\lVert {} \rVert_{{}}", x, order)


def _raised(base: Math, exponent: Math) -> Math:
    parts = base.at(Level.ATOM), exponent._replace(text=exponent.at(Level.ATOM).text)
    return fill("{}^{}", "{}^{{}}", *parts, level=Level.POWER)


def _transposed(x: Math) -> Math:
    return fill("{}'", r"{}^\top", x.at(Level.ATOM), level=Level.POWER)


def _fraction(top: Math, bottom: Math) -> Math:
    parts = top.at(Level.PRODUCT), bottom.at(Level.POWER)
    return fill("{} / {}", "{} / {}", *parts, level=Level.ENTRYWISE)
