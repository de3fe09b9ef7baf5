"""Writing objects back as Python: imports for what is installed, and source for the user's own."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import math
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from icl_opt.errors import TaskError
from icl_opt.falsification.sources import source_of

_ALIASES = {"icl_opt": "icl", "cvxpy": "cp", "numpy": "np"}
_PUBLIC = ("icl_opt", "icl_opt.baselines", "icl_opt.families")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Script:
    """The head of a program, which grows by what each `expression` needs."""

    def __init__(self) -> None:
        self._imports: list[str] = []
        self._definitions: list[str] = []
        self._bound: dict[str, Any] = {}

    def text(self, body: str) -> str:
        return "\n\n\n".join(["\n".join(sorted(self._imports)), *self._definitions, body])

    def unused(self, name: str) -> str:
        return self.unused(f"{name}_") if name in self._bound else name

    def module(self, name: str) -> str:
        """The name under which a module is imported."""
        return self._bind(_ALIASES.get(name, name.replace(".", "_")), sys.modules[name])

    def callee(self, value: Any) -> str:
        text = self.expression(value)
        return f"({text})" if text.startswith("lambda") else text

    def expression(self, value: Any) -> str:
        """Python that gives the value, once the head has run."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, str, bytes, range):
            return repr(value)
        if isinstance(value, np.ndarray):
            return f"{self.module('numpy')}.array({self.expression(value.tolist())})"
        if type(value) in (list, tuple):
            items = ", ".join(map(self.expression, value))
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if type(value) is dict:
            pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, functools.partial):
            return self._call(functools.partial, (value.func, *value.args), value.keywords)
        if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
            return self._imported(value) or self._defined(value)
        return self._instance(value)

    def _call(self, function: Any, args: Any, keywords: dict[str, Any]) -> str:
        named = [f"{name}={self.expression(value)}" for name, value in keywords.items()]
        return f"{self.callee(function)}({', '.join([*map(self.expression, args), *named])})"

    def _instance(self, value: Any) -> str:
        """An object that holds just the arguments that it was made with, such as a slack."""
        kind, held = type(value), getattr(value, "__dict__", {})
        if dataclasses.is_dataclass(value) or kind.__module__.startswith("icl_opt."):
            names = inspect.signature(kind).parameters
            if set(names) == set(held):
                return self._call(kind, (), {name: held[name] for name in names})
        raise TaskError(
            f"a learner or the family uses a {kind.__name__}, which cannot be written as Python. "
            "Make it inside the function that needs it. The result's data hold the counterexample."
        )

    def _imported(self, value: Any) -> str | None:
        name, home = value.__name__, getattr(value, "__module__", None) or "numpy"
        for public in _PUBLIC if home.startswith("icl_opt.") else ():
            if getattr(sys.modules.get(public), name, None) is value:
                return f"{self.module('icl_opt')}{public.removeprefix('icl_opt')}.{name}"
        file = getattr(sys.modules.get(home), "__file__", None) or ""
        is_installed = home.partition(".")[0] in sys.stdlib_module_names | set(_ALIASES)
        if (is_installed or file.startswith(_INSTALLED)) and not home.startswith("__"):
            return self._from_module(value)
        return None

    def _from_module(self, value: Any) -> str | None:
        name, home = value.__name__, getattr(value, "__module__", None) or "numpy"
        for module in (home.partition(".")[0], home):
            if getattr(sys.modules.get(module), name, None) is value:
                return f"{self.module(module)}.{name}"
        return None

    def _defined(self, value: Any) -> str:
        """The name of a function or a class whose source joins the head; a lambda's own text."""
        if known := next((name for name, item in self._bound.items() if item is value), None):
            return known
        if (source := source_of(value)) is None:
            raise TaskError(f"the source of {value.__name__} cannot be found. Define it in a file.")
        node = source.node
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.name = self.unused(node.name)
            self._bound[node.name] = value
        names = {used: self._bind(used, item) for used, item in source.uses.items()}
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                part.id = names.get(part.id, part.id)
        for nodes, place, default in source.defaults:
            nodes[place] = ast.parse(self.expression(default), mode="eval").body
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            return ast.unparse(node)
        self._definitions.append(ast.unparse(node))
        return node.name

    def _bind(self, name: str, value: Any) -> str:
        """A name for the value in the head: this one, unless something else has it."""
        while self._bound.get(name, value) is not value:
            name += "_"
        if name in self._bound:
            return name
        if isinstance(value, types.ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self._imports.append(f"import {value.__name__}{alias}")
        else:
            text = self.expression(value)
            if self._bound.get(text) is value:
                return text
            name = self.unused(name)
            self._definitions.append(f"{name} = {text}")
        self._bound[name] = value
        return name
