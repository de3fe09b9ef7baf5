"""The source of a user's function or class, and the objects that it names."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from icl_opt.errors import TaskError


class Source(NamedTuple):
    """A definition, the objects that it names, and the value of each default in it."""

    node: ast.AST
    uses: dict[str, Any]
    defaults: list[tuple[list[Any], int, Any]]


def source_of(value: Any) -> Source | None:
    """`None` if Python kept no source. Unlike `inspect`, this finds a lambda within its line."""
    functions = list(_functions(value))
    module = sys.modules.get(value.__module__)
    file = functions[0].__code__.co_filename if functions else getattr(module, "__file__", "")
    lines = linecache.getlines(file or "")
    try:
        nodes = [
            node for node in ast.walk(ast.parse("".join(lines))) if _is(node, value, functions)
        ]
    except SyntaxError:  # the file has changed since
        return None
    if not nodes:
        return None
    node = nodes[-1]  # the innermost
    defaults = [default for function in functions for default in _defaults(function, node)]
    for nodes, place, _ in defaults:
        nodes[place] = ast.Constant(None)
    text = ast.unparse(node)
    known = dict(functions[0].__globals__ if functions else vars(module))
    known |= {base.__name__: base for base in getattr(value, "__bases__", ())}
    for function in functions:
        known |= inspect.getclosurevars(function).nonlocals
    uses = {}
    for name in _free_names(symtable.symtable(text, file or "", "exec")):
        if name in known:
            uses[name] = known[name]
        elif not hasattr(builtins, name) and name != value.__name__:
            raise TaskError(f"{value.__name__} uses {name}, which is gone. Define it at the top.")
    return Source(node, uses, defaults)


def _functions(value: Any) -> Iterator[types.FunctionType]:
    """The function itself or a class's methods, as they were written."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        function = inspect.unwrap(getattr(member, "fget", member))
        if inspect.isfunction(function) and function.__module__ == value.__module__:
            is_written = function.__code__.co_qualname.startswith(value.__qualname__)
            if is_written or not inspect.isclass(value):
                yield function


def _is(node: ast.AST, value: Any, functions: list[types.FunctionType]) -> bool:
    """Whether a node is the definition of the value, or of a lambda that holds it."""
    if inspect.isclass(value):
        if not isinstance(node, ast.ClassDef) or node.name != value.__name__:
            return False
        return all(node.lineno <= f.__code__.co_firstlineno <= _end(node)[0] for f in functions)
    if not functions:
        return False
    code = functions[0].__code__
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
        return node.name == code.co_name and first == code.co_firstlineno
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>":
        return False
    start = node.body.lineno, node.body.col_offset
    spans = [
        ((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and d and c is not None
    ]
    return node.lineno == code.co_firstlineno and (start, _end(node.body)) in spans


def _end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _defaults(
    function: types.FunctionType, within: ast.AST
) -> Iterator[tuple[list[Any], int, Any]]:
    """Where each default of a function stands, and the value that it had when it was defined."""
    for node in ast.walk(within):
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _is(node, function, [function]):
            args, named = node.args, function.__kwdefaults__ or {}
            yield from ((args.defaults, k, v) for k, v in enumerate(function.__defaults__ or ()))
            for place, arg in enumerate(args.kwonlyargs):
                if arg.arg in named:
                    yield args.kw_defaults, place, named[arg.arg]
            return


def _free_names(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global() and symbol.get_name() != "__class__":
            yield symbol.get_name()
    for child in table.get_children():
        yield from _free_names(child)
